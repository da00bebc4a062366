import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from damenet import DamenetError
from damenet.cli.main import main
from damenet.runtime.app.ros.images import encode_like, read_frame
from tests.runtime.fakes import scene


def image_of(pixels, encoding, padding=0, **changes):
    rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, padding)))
    fields = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(**fields | changes, encoding=encoding, data=rows.tobytes())


@pytest.mark.parametrize(
    ("encoding", "order"),
    [("bgr8", [0, 1, 2]), ("rgb8", [2, 1, 0]), ("bgra8", [0, 1, 2, 3]), ("rgba8", [2, 1, 0, 3])],
)
def test_colours_and_alpha_come_back_as_they_went_in(encoding, order):
    bgra = np.random.default_rng(0).integers(0, 255, (5, 7, 4), np.uint8)
    image = image_of(bgra[..., order], encoding, padding=3)
    assert np.array_equal(read_frame(image), bgra[..., :3])
    answer, pixels = encode_like(image, read_frame(image))
    assert answer == encoding
    assert np.array_equal(pixels, bgra[..., order])


def test_grey_stays_grey_and_yuv_becomes_bgr():
    grey = cv2.cvtColor(scene(), cv2.COLOR_BGR2GRAY)
    image = image_of(grey, "mono8")
    assert np.array_equal(encode_like(image, read_frame(image))[1], grey)
    for encoding, red in (("yuv422", [90, 81, 240, 81]), ("yuv422_yuy2", [81, 90, 81, 240])):
        image = image_of(np.uint8(red).reshape(1, 2, 2), encoding)
        answer, pixels = encode_like(image, read_frame(image))
        assert (answer, pixels[0, 0].tolist()) == ("bgr8", pytest.approx([0, 0, 255], abs=2))


@pytest.mark.parametrize("changes", [{"height": 97}, {"step": 10}, {"width": 0}, {"width": 10**6}])
def test_an_image_that_disagrees_with_itself_is_refused(changes):
    with pytest.raises(DamenetError):
        read_frame(image_of(scene(), "bgr8", **changes))


def test_without_ros_the_command_says_where_to_find_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert main(["ros"]) == 1
    assert "setup.bash" in capsys.readouterr().err
