import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import MAX_PSNR_DB, luma, psnr, ssim
from damenet.mdur.tasks import TASKS
from tests.mdur.pictures import scene


@settings(max_examples=30)
@given(st.sampled_from(TASKS[1:]), st.integers(16, 70), st.integers(16, 70))
def test_the_metrics_agree_with_scikit_image(task, height, width):
    clean = scene(1, (height, width))
    degraded = benchmark_frame(clean, task, "a")
    a, b = (rgb2ycbcr(frame[..., ::-1])[..., 0] for frame in (degraded, clean))
    expected_ssim = structural_similarity(
        a, b, data_range=255, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
    )
    assert psnr(degraded, clean) == pytest.approx(peak_signal_noise_ratio(b, a, data_range=255))
    assert ssim(degraded, clean) == pytest.approx(expected_ssim, abs=1e-6)


def test_luma_weighs_blue_green_and_red_in_that_order():
    pixels = np.array([[[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 0, 255]]], np.uint8)
    assert luma(pixels)[0] == pytest.approx([16, 235, 40.966, 81.481])


@pytest.mark.parametrize("frame", [scene(), np.zeros((16, 16, 3), np.uint8)])
def test_identical_pictures_get_finite_top_scores(frame):
    assert psnr(frame, frame) == MAX_PSNR_DB
    assert ssim(frame, frame) == pytest.approx(1)
