"""What the shipped model does to pictures that it was not trained on."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data

from damenet.mdur.fields import line_kernel
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.model import Model
from damenet.weights import SHIPPED_BUNDLE

CLEAN = np.ascontiguousarray(data.coffee()[:384, :512, ::-1])
BLUR = task_mask(["blur"])


@pytest.fixture(scope="module")
def model():
    with OnnxRuntimeBackend(SHIPPED_BUNDLE) as backend:
        yield Model(backend)


def moved(angle):
    return cv2.filter2D(CLEAN, -1, line_kernel(9, angle))


def with_overlay(frame):
    return cv2.putText(frame.copy(), "ALT 120 m", (20, 40), 0, 0.8, (255, 255, 255), 2)


@pytest.mark.parametrize("angle", [0, 0.9])
def test_motion_blur_is_undone_in_any_direction(model, angle):
    frame = moved(angle)
    assert psnr(model.restore(frame, model.perceive(frame), BLUR), CLEAN) > psnr(frame, CLEAN) + 2


@pytest.mark.parametrize("angle", [0, 0.9])
def test_an_overlay_and_a_sharp_subject_in_a_blurred_frame_do_not_ring(model, angle):
    subject, text = np.s_[250:340, 380:480], np.s_[20:44, 20:150]
    frame = with_overlay(moved(angle))
    frame[subject] = CLEAN[subject]
    restored = model.restore(frame, model.perceive(moved(angle)), BLUR)
    assert psnr(restored[text], with_overlay(CLEAN)[text]) > 25
    assert psnr(restored[subject], CLEAN[subject]) > 25


def test_a_perception_without_a_spectrum_restores_without_the_filter(model):
    frame = moved(0)
    restored = model.restore(frame, replace(model.perceive(frame), spectrum=None), BLUR)
    assert psnr(restored, CLEAN) == pytest.approx(psnr(frame, CLEAN), abs=1)
