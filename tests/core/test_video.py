import os
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from damenet import DamenetError, open_source
from damenet.core.files import fitting_name, replacing
from damenet.core.photos import find_photos
from damenet.core.picture import Picture
from damenet.core.timestamps import LEAST_STEP_S, mend_times
from damenet.core.video import Video, count_frames, read_frames
from tests.runtime.rig import EXACT, frame_number, numbered_frame, wait_until, write_video

STEP_S = 0.04
COLOUR_BGR = (0x40, 0xC0, 0x20)


def mended(stamps, clock_may_jump=True):
    return [time_s for _, time_s, _ in mend_times(enumerate(stamps), STEP_S, clock_may_jump)]


def steady(count, start_s=0.0):
    return [start_s + n * STEP_S for n in range(count)]


@given(st.lists(st.none() | st.floats(-1e5, 1e5) | st.sampled_from(steady(9))), st.booleans())
def test_any_stamps_give_every_frame_a_rising_time(stamps, clock_may_jump):
    times = mended(stamps, clock_may_jump)
    assert len(times) == len(stamps)
    assert times[:1] in ([], [0])
    assert all(np.diff(times) > LEAST_STEP_S * 0.99)


@given(st.lists(st.floats(0.002, 9.9), max_size=30), st.floats(-100, 1e5), st.booleans())
def test_gaps_are_kept(gaps, start_s, clock_may_jump):
    times = np.cumsum([0, *gaps])
    assert mended(list(start_s + times), clock_may_jump) == pytest.approx(times, abs=1e-6)


def test_a_long_gap_is_kept_where_the_clock_cannot_restart():
    assert mended([0, 0.04, 600, 600.04], False) == pytest.approx([0, 0.04, 600, 600.04])


@given(st.integers(1, 20), st.integers(1, 4), st.floats(1, 1e5), st.booleans(), st.booleans())
def test_stray_stamps_move_nothing(at, run, by_s, back, clock_may_jump):
    stamps = steady(30, 50)
    stamps[at : at + run] = [stamp + (-by_s if back else by_s) for stamp in stamps[at : at + run]]
    assert mended(stamps, clock_may_jump) == pytest.approx(steady(30), abs=1e-6)


@given(st.integers(1, 10), st.integers(1, 15), st.sampled_from(["repeat", "none", "back"]))
def test_a_run_of_useless_stamps_moves_nothing(at, run, kind):
    stamps = steady(30, 50)
    useless = {"repeat": [stamps[at - 1]] * run, "none": [None] * run, "back": steady(run)}
    stamps[at : at + run] = useless[kind]
    assert mended(stamps, False) == pytest.approx(steady(30), abs=1e-6)


@given(st.lists(st.integers(6, 20), min_size=1, max_size=4), st.permutations([0, 60, 900, 9e4]))
def test_a_clock_that_jumps_leaves_no_gap(counts, starts):
    parts = zip(counts, starts, strict=False)
    stamps = [stamp for count, start_s in parts for stamp in steady(count, start_s)]
    assert mended(stamps) == pytest.approx(steady(len(stamps)), abs=1e-6)


@pytest.mark.parametrize("stamp", [None, 0.0, 7.0])
def test_frames_with_no_stamps_run_at_the_rate(stamp):
    assert mended([stamp] * 12) == pytest.approx(steady(12))


@pytest.mark.parametrize("rate", [10, 30, Fraction(60000, 1001)])
def test_a_bare_stream_runs_at_the_rate_in_its_headers(tmp_path, rate):
    path = write_video(tmp_path / "in.h264", [numbered_frame(n) for n in range(12)], rate)
    with Video(path) as video:
        assert [f.time_s for f in video.frames()] == pytest.approx(np.arange(12) / float(rate))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize("y_sign", [1, -1])
def test_all_eight_display_matrices(tmp_path, transpose, x_sign, y_sign):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[8:16, 16:24] = 255  # its centre is 28 px left of the picture's, and 20 px above
    data = write_video(tmp_path / "in.mp4", [stored] * 2).read_bytes()
    a, b, c, d = (0, y_sign, x_sign, 0) if transpose else (x_sign, 0, 0, y_sign)
    at, matrix = data.index(b"tkhd") + 44, struct.pack(">5i", *(65536 * n for n in (a, b, 0, c, d)))
    (tmp_path / "in.mp4").write_bytes(data[:at] + matrix + data[at + 20 :])
    with Video(tmp_path / "in.mp4") as video:
        shown = [frame.bgr for frame in video.frames()]
    for frame in [*shown, *read_frames(tmp_path / "in.mp4", 1, 1)]:
        assert frame.shape[:2] == ((96, 64) if transpose else (64, 96))
        y, x = np.argwhere(frame[..., 0] > 128).mean(0) + 0.5 - np.array(frame.shape[:2]) / 2
        assert (x, y) == (-28 * a - 20 * c, -28 * b - 20 * d)


def coloured(size_wh, pixels, matrix, levels="MPEG"):
    frame = av.VideoFrame.from_ndarray(np.full((*size_wh[::-1], 3), COLOUR_BGR, np.uint8), "bgr24")
    return frame.reformat(
        format=pixels, dst_colorspace=matrix, dst_color_range=levels, interpolation=EXACT
    )


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p", "yuv444p", "nv12", "yuv420p10le"])
@pytest.mark.parametrize("matrix", ["itu709", "itu601", "smpte240m"])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_colours_follow_the_tags(pixels, matrix, levels):
    frame_bgr = Picture.from_av(coloured((33, 17), pixels, matrix, levels)).bgr
    assert frame_bgr.shape == (17, 33, 3)
    assert np.abs(frame_bgr.astype(int) - COLOUR_BGR).max() <= 2


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(("size_wh", "matrix"), [((1280, 720), "itu709"), ((720, 576), "itu601")])
def test_untagged_colours_go_by_the_size(pixels, size_wh, matrix):
    frame = coloured(size_wh, pixels, matrix)
    frame.colorspace = 2
    assert np.abs(Picture.from_av(frame).bgr[0, 0].astype(int) - COLOUR_BGR).max() <= 2


def test_the_cheap_conversion_agrees_with_the_exact_one():
    planes = np.random.default_rng(0).integers(64, 192, (3, 64, 64), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace = 1
    error = Picture.from_av(frame).bgr.astype(int) - frame.to_ndarray(
        format="bgr24", interpolation=EXACT
    )
    assert np.abs(error).max() <= 1
    assert np.abs(error.mean((0, 1))).max() < 0.1


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts", "in.avi", "in.h264"])
def test_a_run_of_frames_is_read_from_any_frame(tmp_path, name):
    frames = [numbered_frame(n) for n in range(32)]
    path = write_video(tmp_path / name, frames, g="8", bf="2", sc_threshold="0", b_strategy="0")
    assert count_frames(path) == 32
    for start in (0, 7, 8, 13, 30):
        numbers = [frame_number(frame) for frame in read_frames(path, start, 4)]
        assert numbers == list(range(32))[start : start + 4]
    with pytest.raises(DamenetError, match="frame 32 cannot be decoded"):
        read_frames(path, 32, 1)


def test_training_sees_the_pictures_that_the_runtime_sees(tmp_path):
    frames = [np.full((64, 96, 3), COLOUR_BGR, np.uint8)] * 2
    path = write_video(tmp_path / "in.mp4", frames, **{"x264-params": "colormatrix=bt709"})
    with open_source(path) as source:
        assert np.array_equal(find_photos(path)[0].read(), next(iter(source)).frame)


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="needs Linux")
def test_a_source_closed_early_leaves_no_threads(tmp_path):
    path = write_video(tmp_path / "in.mp4", [numbered_frame(n) for n in range(32)])
    read_frames(path, 0, 1)  # OpenCV starts its own pool once
    before = set(Path("/proc/self/task").iterdir())
    source = open_source(path)
    captures = iter(source)
    next(captures)
    assert set(Path("/proc/self/task").iterdir()) - before
    source.close()
    wait_until(lambda: not set(Path("/proc/self/task").iterdir()) - before, 10)
    assert list(captures) == []


@pytest.mark.parametrize(
    "name", ["a" * 251 + ".jpg", "雨" * 83 + ".jpg", "a." + "b" * 250, os.fsdecode(b"caf\xe9.jpg")]
)
def test_any_name_that_a_file_can_have_is_written(tmp_path, name):
    with replacing(tmp_path / name) as partial:
        partial.write_text("whole")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "whole")]


def test_names_that_are_cut_to_fit_stay_apart():
    first, second = (fitting_name("a" * 250 + end, "-restored.mp4") for end in "12")
    assert first != second
    assert (len(first), first[-13:]) == (255, "-restored.mp4")
