"""The table curve's form holds for any weights, and OpenCV applies it as PyTorch does."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

from damenet.core import curve, views
from damenet.core.yuv import JPEG, Yuv, bgr_to_yuv, yuv_to_bgr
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


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("scene", SCENES)
def test_planes_get_the_picture_that_bgr_does(scene, bits):
    frame = cv2.GaussianBlur(SCENES[scene][:-1, :-1], (0, 0), 2)
    tone = any_tone(1, frame, "haze", spread=0.1)[0].numpy()
    planes = bgr_to_yuv(frame, JPEG._replace(bits=bits), (100, 150))
    assert (
        psnr(yuv_to_bgr(curve.apply_table_yuv(planes, tone)), curve.apply_table(frame, tone)) > 42
    )


def lifting(gain):
    tone = np.zeros(curve.TABLE_SHAPE, np.float32)
    luma = np.linspace(0, 1, curve.TABLE_SHAPE[2]) ** 2
    tone[0], tone[1] = gain * luma / (1 + (gain - 1) * luma), 1.3
    return tone


def test_an_orange_vest_stays_orange_in_a_night_that_is_lifted():
    vest = np.full((8, 8, 3), (0, 110, 255), np.uint8)
    as_planes = curve.apply_table_yuv(bgr_to_yuv(vest, JPEG, (4, 4)), lifting(5))
    exact = apply_tone(from_frames(torch.tensor(vest)[None]), torch.tensor(lifting(5))[None])
    for after in curve.apply_table(vest, lifting(5)), yuv_to_bgr(as_planes), to_frames(exact)[0]:
        blue, green, red = after[4, 4].tolist()
        assert red > 245 and 105 < green < 135 and blue < 45


def test_ten_bits_are_lifted_before_they_are_rounded():
    dusk = np.tile(np.arange(40, 104, dtype=np.uint16), (4, 1))
    grey = np.full((2, 32), 512, np.uint16)
    lifted = curve.apply_table_yuv(Yuv(dusk, grey, grey, JPEG._replace(bits=10)), lifting(4))
    steps = np.diff(lifted.luma[0].astype(int))
    assert steps.min() >= 1 and steps.max() <= 4


def test_a_tile_gets_its_part_of_the_whole_correction():
    x, tone = from_frames(torch.tensor(PHOTO)[None]), any_tone(2, PHOTO, "haze", spread=0.1)
    tile = apply_tone(x[..., 100:, :150], tone, torch.tensor([[0.5, 0, 1, 0.5]]))
    assert (tile - apply_tone(x, tone)[..., 100:, :150]).abs().mean() < 0.5 / 255
