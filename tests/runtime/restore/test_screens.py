import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.runtime.app import demo
from tests.runtime.fakes import TieredBackend, scene

PHOTO = cv2.imread(f"{demo.__path__[0]}/palace.jpg")
GREY = cv2.equalizeHist(cv2.GaussianBlur(cv2.cvtColor(PHOTO, cv2.COLOR_BGR2GRAY), (0, 0), 1.5))
GRAIN = np.random.default_rng(0).normal(size=(*GREY.shape, 1))


def compressed(frame):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1)


def flat(colour, size_hw=(360, 640)):
    return np.full((*size_hw, 3), colour, np.uint8)


def levels(values):
    return np.broadcast_to(np.clip(np.rint(values), 0, 255), PHOTO.shape).astype(np.uint8)


SCREENS = {
    "black": flat(0),
    "white": flat(255),
    "a small grey frame": flat(40, (48, 64)),
    "blue": flat((255, 0, 0)),
    "no signal": cv2.putText(flat(16), "NO SIGNAL", (150, 190), 0, 2, (255,) * 3, 4, cv2.LINE_AA),
    "colour bars": np.hstack([flat(c, (360, 160)) for c in (235, (0, 191, 0), (0, 0, 191), 0)]),
    "static": levels(110 + 60 * GRAIN),
    "inferno": cv2.applyColorMap(GREY, cv2.COLORMAP_INFERNO),
    "jet": cv2.applyColorMap(GREY, cv2.COLORMAP_JET),
}
SCENES = {
    "day": PHOTO,
    "thick fog": levels(190 + 0.04 * PHOTO),
    "a black night": levels(0.03 * PHOTO),
    "a night with one lamp": cv2.circle(levels(0.02 * PHOTO), (99, 99), 20, (255,) * 3, -1),
    "sodium light": levels(GREY[..., None] * [0.1, 0.5, 0.9]),
    "a deep blue sea": levels([140, 70, 10] + 3 * GRAIN),
    "a noisy night": levels(0.1 * PHOTO + 20 * GRAIN),
    "white-hot thermal": levels(GREY[..., None]),
    "a small picture": scene(size_hw=(20, 24)),
}


@pytest.fixture(scope="module")
def restorer():
    with Restorer(backend=TieredBackend({"low_light": 1, "noise": 1})) as restorer:
        yield restorer


@pytest.mark.parametrize("name", SCREENS)
def test_what_is_no_view_of_a_scene_passes_through(restorer, name):
    for frame in (SCREENS[name], compressed(SCREENS[name])):
        for result in (restorer.restore(frame), *restorer.stream([frame] * 2)):
            assert result.frame is frame and not any(result.scores.values())


@pytest.mark.parametrize("name", SCENES)
def test_a_dull_or_strongly_coloured_scene_is_still_restored(restorer, name):
    for frame in (SCENES[name], compressed(SCENES[name])):
        assert restorer.restore(frame).mode == "restored"


def test_a_factor_that_is_switched_on_applies_to_any_picture():
    with Restorer(backend=TieredBackend()) as restorer:
        restorer.factors = {"low_light": "on"}
        assert restorer.restore(SCREENS["inferno"]).active == ("low_light",)
