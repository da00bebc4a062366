"""The local curve keeps the table's guarantees, and treats places by what lies around them."""

import cv2
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.core import curve, views
from damenet.train.models.edge.local import LocalEstimator
from damenet.train.models.tensors import from_frames
from tests.train.test_curve import SCENES, grey
from tests.train.tiny import condition


@torch.no_grad()
def tone_of(estimator, frame, *factors):
    thumbnail = from_frames(torch.from_numpy(views.thumbnail(frame, 32))[None])
    return estimator(thumbnail, condition(*factors))[0].numpy()


@torch.no_grad()
def any_estimator(seed):
    torch.manual_seed(seed)
    estimator = LocalEstimator(32)
    for name in ("overall", "maps", "shape", "local", "tint"):
        estimator.get_submodule(name).weight.normal_(0, 0.3)
        estimator.get_submodule(name).bias.normal_(0, 3)
    estimator.shape.weight[0], estimator.shape.bias[0] = 0, 20  # in full
    return estimator


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(list(SCENES)), st.sampled_from(["haze", "low_light"]))
def test_no_weights_can_reverse_tones_crush_shadows_or_grey_black_and_white(seed, scene, factor):
    before = SCENES[scene]
    tone = tone_of(any_estimator(seed), before, factor)
    assert np.diff(tone[0]).min() >= -1e-5
    assert tone[0, :, 0].max() < 0.07 and tone[0, :, -1].min() >= 0.88
    assert not ((grey(curve.apply_table(before, tone)) <= 6) & (grey(before) > 20)).any()


def test_without_a_global_factor_it_is_the_identity():
    day = SCENES["day"]
    after = curve.apply_table(day, tone_of(any_estimator(0), day, "rain", "noise"))
    assert np.abs(after - day.astype(int)).max() <= 1


@torch.no_grad()
def test_detail_gains_on_both_sides_of_an_edge_and_the_edge_does_not():
    estimator = LocalEstimator(32)
    estimator.local.bias[:2] = torch.tensor([2.0, -3.75])  # a map of brightness, and no haze in it
    estimator.local.bias[-4:] = 3
    ripple = np.random.default_rng(0).normal(0, 2, (192, 192, 1))
    before = (np.repeat([80, 170], 96)[:, None, None] + ripple).astype(np.uint8)
    before = cv2.cvtColor(before, cv2.COLOR_GRAY2BGR)
    after = curve.apply_table(before, tone_of(estimator, before, "haze"))
    dark, bright = after[:40], after[-40:]
    assert min(dark.std(), bright.std()) > 2.5 * before[:40].std()
    assert bright.mean() - dark.mean() < 1.2 * 90
