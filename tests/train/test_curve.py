"""The table curve's form holds for any weights, and OpenCV applies it as PyTorch does."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

from damenet.core import curve, views
from damenet.mdur.metrics import psnr
from damenet.train.models.base import apply_tone
from damenet.train.models.edge.curve import TableEstimator
from damenet.train.models.tensors import from_frames, to_frames
from tests.train.tiny import condition

PHOTO = np.ascontiguousarray(data.coffee()[::2, ::2, ::-1])
SCENES = {
    "day": PHOTO,
    "night": (255 * (PHOTO / 255) ** 4).astype(np.uint8),
    "fog": PHOTO // 3 + 140,
    "glare": cv2.convertScaleAbs(PHOTO, alpha=1.6),
}
wild = given(
    st.integers(0, 10**6),
    st.sampled_from(list(SCENES)),
    st.sampled_from(["haze", "low_light", "over_exposure"]),
)


@torch.no_grad()
def any_tone(seed, frame, *factors, spread=0.3):
    torch.manual_seed(seed)
    estimator = TableEstimator(32)
    for layer in (estimator.overall, estimator.maps, estimator.shape):
        layer.weight.normal_(0, spread)
        layer.bias.normal_(0, 10 * spread)
    estimator.shape.weight[0], estimator.shape.bias[0] = 0, 20  # in full
    thumbnail = from_frames(torch.from_numpy(views.thumbnail(frame, 32))[None])
    return estimator(thumbnail, condition(*factors))


def grey(frame):
    return cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


@settings(max_examples=25)
@wild
def test_no_weights_can_turn_the_curve_round_or_grey_its_white(seed, scene, factor):
    lit = any_tone(seed, SCENES[scene], factor)[0, 0]
    assert lit.diff().min() >= -1e-5
    assert lit[:, -1].min() >= 0.88


@settings(max_examples=25)
@wild
def test_no_weights_can_blow_out_crush_tint_or_dim_a_picture(seed, scene, factor):
    before = SCENES[scene].copy()
    before[:8] = np.linspace(0, 255, before.shape[1])[:, None]
    after = curve.apply_table(before, any_tone(seed, before, factor)[0].numpy())
    assert not ((after.max(2) >= 254) & (before.max(2) < 225)).any()
    assert not ((grey(after) <= 6) & (grey(before) > 20)).any()
    assert np.abs(cv2.cvtColor(after[:8], cv2.COLOR_BGR2YCrCb)[..., 1:] - 128.0).max() <= 6
    assert grey(after).mean() >= min(0.7 * grey(before).mean(), 95)


def test_without_a_global_factor_the_curve_is_the_identity():
    tone = any_tone(0, PHOTO, "rain", "noise")
    assert np.array_equal(
        to_frames(apply_tone(from_frames(torch.tensor(PHOTO)[None]), tone))[0], PHOTO
    )
    assert np.abs(curve.apply_table(PHOTO, tone[0].numpy()) - PHOTO.astype(int)).max() <= 1


@pytest.mark.parametrize("scene", SCENES)
def test_opencv_gives_the_picture_that_pytorch_does(scene):
    frame = SCENES[scene]
    tone = any_tone(1, frame, "haze", spread=0.1)
    exact = to_frames(apply_tone(from_frames(torch.tensor(frame)[None]), tone))[0].numpy()
    quick = curve.apply_table(frame, tone[0].numpy())
    assert psnr(quick, frame) < 38
    assert psnr(quick, exact) > 46
    assert np.abs(quick - exact.astype(int)).mean() < 1


def test_a_tile_gets_its_part_of_the_whole_correction():
    x, tone = from_frames(torch.tensor(PHOTO)[None]), any_tone(2, PHOTO, "haze", spread=0.1)
    tile = apply_tone(x[..., 100:, :150], tone, torch.tensor([[0.5, 0, 1, 0.5]]))
    assert (tile - apply_tone(x, tone)[..., 100:, :150]).abs().mean() < 0.5 / 255
