import av
import cv2
import numpy as np
import pytest

from damenet.core.picture import EXACT_SCALING, Picture
from damenet.core.yuv import BT601, BT709, BT2020, JPEG, Coding

CODINGS = [Coding(), JPEG, Coding(BT709), Coding(BT709, True), Coding(BT2020, bits=10)]


def colours(size_hw=(96, 128)):
    coarse = np.random.default_rng(0).integers(20, 236, (3, 4, 3), np.uint8)
    return cv2.resize(coarse, size_hw[::-1])


def encoded(picture, coding):
    return picture.to_av(coding, "yuv420p" if coding.bits == 8 else "yuv420p10le")


def error(one, other):
    return np.abs(one.astype(int) - other).mean()


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("first", [None, *CODINGS])
def test_ffmpeg_shows_the_same_colours_in_every_coding(first, coding):
    picture = Picture(colours())
    frame = encoded(Picture(picture.yuv(first)) if first else picture, coding)
    shown = frame.reformat(format="bgr24", interpolation=EXACT_SCALING).to_ndarray()
    assert error(shown, colours()) < 1.2
    back = Picture.from_av(frame)
    assert back.coding == coding
    assert error(back.bgr, colours()) < 1


@pytest.mark.parametrize("coding", CODINGS)
def test_grey_stays_grey(coding):
    ramp = np.tile(np.arange(256, dtype=np.uint8)[:, None], (2, 1, 3))
    planes = Picture(Picture(ramp).yuv(coding))
    for picture in (planes, Picture(planes.yuv(JPEG))):
        assert not np.ptp(picture.bgr, axis=2).any()
        assert np.abs(picture.bgr.astype(int) - ramp).max() <= 1


def test_planes_reach_an_encoder_as_they_were_decoded_and_bgr_is_made_once():
    frame = encoded(Picture(colours()), Coding(BT709))
    picture = Picture.from_av(frame)
    assert np.array_equal(picture.to_av(picture.coding).to_ndarray(), frame.to_ndarray())
    assert picture.bgr is picture.bgr


@pytest.mark.parametrize(("size_wh", "matrix"), [((1280, 720), BT709), ((640, 480), BT601)])
def test_an_unstated_matrix_goes_by_the_size(size_wh, matrix):
    assert Picture.from_av(av.VideoFrame(*size_wh, "yuv420p")).coding == Coding(matrix)


@pytest.mark.parametrize("size_hw", [(48, 64), (45, 61)])
def test_planes_scale_as_bgr_does(size_hw):
    scaled = Picture(Picture(colours()).yuv(Coding())).scaled(size_hw)
    assert scaled.size_hw == size_hw
    assert error(scaled.bgr, Picture(colours()).scaled(size_hw).bgr) < 2
