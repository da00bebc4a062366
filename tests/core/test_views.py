import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from damenet.core.views import crops, thumbnail


def coordinates(height, width):
    """A frame whose first two channels hold each pixel's row and column."""
    rows, columns = np.indices((height, width), np.uint8)
    return np.dstack([rows, columns, rows])


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 13))
def test_any_frame_gives_views_of_the_size_asked_for(height, width, count):
    frame = coordinates(height, width)
    assert crops(frame, 32, count).shape == (count, 32, 32, 3)
    assert thumbnail(frame, 24).shape == (24, 24, 3)


@given(st.integers(32, 255), st.integers(32, 255), st.integers(1, 13))
def test_crops_are_unscaled_and_start_on_the_compression_grid(height, width, count):
    frame = coordinates(height, width)
    for crop in crops(frame, 32, count):
        top, left = crop[0, 0, :2].tolist()
        assert (top % 8, left % 8) == (0, 0)
        assert np.array_equal(crop, frame[top : top + 32, left : left + 32])


def test_crops_spread_over_the_frame():
    corners = crops(coordinates(192, 256), 32, 4)[:, 0, 0, :2]
    assert corners.tolist() == [[32, 48], [32, 176], [128, 48], [128, 176]]


def test_a_thumbnail_keeps_the_darkest_and_the_clipped_pixels():
    speckle = 255 * np.random.default_rng(0).integers(0, 2, (300, 400, 3), np.uint8)
    small = thumbnail(speckle, 64)
    assert np.unique(small).tolist() == [0, 255]
    assert small.mean() == pytest.approx(speckle.mean(), abs=4)
