import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from damenet import DamenetError, open_source
from damenet.runtime.sources import base, file
from tests.core.fakes import scene
from tests.stream.rig import (
    ffmpeg,
    frame_number,
    needs,
    numbered_frame,
    read_lines,
    read_video,
    write_video,
)


def numbered(count, size_wh=(96, 64)):
    return [numbered_frame(n, size_wh) for n in range(count)]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_every_frame_is_restored_in_order(stream, clip, tmp_path, suffix):
    output = tmp_path / f"out{suffix}"
    assert stream("--input", clip, "--output", output, "--telemetry", "t.jsonl").code == 0
    frames, _, length_s = read_video(output)
    assert [frame_number(frame, gain=1.25) for frame in frames] == list(range(32))
    assert frames[0].shape == (64, 96, 3)
    assert length_s == pytest.approx(32 / 30, rel=0.02)
    lines = read_lines(tmp_path / "t.jsonl")
    assert [line["time"] for line in lines] == pytest.approx(np.arange(32) / 30, abs=1e-5)
    assert {(line["mode"], line["dropped"], *line["active"]) for line in lines} == {
        ("restored", 0, "low_light")
    }
    assert [line["recordings"][0]["frame"] for line in lines] == list(range(32))


def test_a_slow_model_drops_nothing_from_a_file(stream, backend, clip, tmp_path):
    backend.delay_s = 0.1
    assert stream("--input", clip, "--output", "out.mp4", "--max-frames", 6).code == 0
    assert [frame_number(f, 1.25) for f in read_video(tmp_path / "out.mp4")[0]] == list(range(6))


def test_ntsc_rate_is_kept_exactly(stream, tmp_path):
    write_video(tmp_path / "in.mp4", numbered(20), Fraction(30000, 1001))
    stream("--input", "in.mp4", "--output", "out.mp4")
    with av.open(str(tmp_path / "out.mp4")) as container:
        video = container.streams.video[0]
        assert (video.average_rate, video.frames) == (Fraction(30000, 1001), 20)
        assert video.codec_context.name == "h264"


def test_uneven_timing_is_kept(stream, tmp_path):
    ticks = [0, 1, 2, 10, 11, 40, 41, 42]
    write_video(tmp_path / "in.mkv", numbered(8), pts=ticks)
    stream("--input", "in.mkv", "--output", "out.mp4")
    assert read_video(tmp_path / "out.mp4")[1] == pytest.approx(np.array(ticks) / 30, abs=1e-3)


@pytest.mark.parametrize("name", ["in.avi", "in.h264", "in.ts"])
def test_files_with_poor_timestamps_run_at_their_rate(tmp_path, name):
    write_video(tmp_path / name, [np.roll(scene(), n, 1) for n in range(12)], rate=25)
    with open_source(tmp_path / name) as source:
        assert [capture.time for capture in source] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("stated", [0, float("nan"), 180000, -1, float("inf")])
def test_an_impossible_rate_is_not_believed(stated):
    assert base.believable_fps(stated, 25.0) == 25
    assert base.believable_fps(stated) == 30


@needs("ffmpeg")
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotated_clip_comes_out_as_a_player_shows_it(stream, tmp_path, degrees):
    data = write_video(tmp_path / "in.mp4", [scene()] * 2).read_bytes()
    cos, sin = (round(65536 * f(np.radians(degrees))) for f in (np.cos, np.sin))
    matrix_at = data.index(b"tkhd") + 44
    turned = struct.pack(">5i", cos, sin, 0, -sin, cos)
    (tmp_path / "in.mp4").write_bytes(data[:matrix_at] + turned + data[matrix_at + 20 :])
    stream("--input", "in.mp4", "--output", "out.mp4", "--bypass")
    shown = []
    for name in ("in", "out"):
        ffmpeg("-i", f"{name}.mp4", "-frames:v", 1, "-c:v", "ffv1", f"{name}.mkv")
        shown.append(read_video(tmp_path / f"{name}.mkv")[0][0].astype(int))
    assert shown[1].shape[:2] == ((96, 128) if degrees == 180 else (128, 96))
    assert np.abs(shown[0] - shown[1]).mean() < 3
    assert np.abs(read_video(tmp_path / "out.mp4")[0][0] - shown[0]).mean() < 3


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("matrix", "levels", "size"),
    [("bt709", "tv", "96x64"), ("smpte170m", "pc", "96x64"), ("bt709", "tv", "97x65")],
)
def test_colours_survive(stream, tmp_path, matrix, levels, size):
    ffmpeg(
        *("-f", "lavfi", "-i", f"color=0x20C040:s={size}:d=0.1,format=rgb24"),
        *("-vf", f"scale=out_color_matrix={matrix}:out_range={levels}", "-pix_fmt", "yuv444p"),
        *("-colorspace", matrix, "-color_range", levels, "in.mp4"),
    )
    stream("--input", "in.mp4", "--output", "out.mp4", "--bypass")
    shown = ffmpeg("-i", "out.mp4", "-frames:v", 1, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    assert list(shown[:3]) == pytest.approx([0x20, 0xC0, 0x40], abs=4)
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert next(container.decode(video=0)).colorspace == 6  # BT.601, stated


@pytest.mark.parametrize("size_wh", [(641, 481), (7, 5), (2, 2)])
def test_an_odd_or_tiny_size_is_kept(stream, tmp_path, size_wh):
    write_video(tmp_path / "in.mp4", numbered(2, size_wh))
    assert stream("--input", "in.mp4", "--output", "out.mp4").code == 0
    assert [f.shape[1::-1] for f in read_video(tmp_path / "out.mp4")[0]] == [size_wh] * 2


def test_a_change_of_size_is_fitted_into_the_first(stream, tmp_path):
    parts = [write_video(tmp_path / f"{s[0]}.h264", numbered(5, s)) for s in ((96, 64), (128, 128))]
    (tmp_path / "in.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert stream("--input", "in.h264", "--output", "out.mp4").code == 0
    frames = read_video(tmp_path / "out.mp4")[0]
    assert [frame.shape for frame in frames] == [(64, 96, 3)] * 10
    assert frames[-1][:, :12].max() < 8 < frames[-1][:, 20:76].min()


def test_a_file_cut_short_gives_what_it_can_and_fails(stream, tmp_path):
    frames = [scene(seed) for seed in range(10)]
    with av.open(str(tmp_path / "in.mp4"), "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream("libx264", 30, width=128, height=96)
        for frame in [*(av.VideoFrame.from_ndarray(f, "bgr24") for f in frames), None]:
            container.mux(video.encode(frame))
    os.truncate(tmp_path / "in.mp4", (tmp_path / "in.mp4").stat().st_size * 3 // 4)
    run = stream("--input", "in.mp4", "--output", "out.mp4")
    assert run.code == 1
    assert "in.mp4 is damaged or cut short" in run.error
    assert 3 <= len(read_video(tmp_path / "out.mp4")[0]) < 10


def test_a_huge_frame_is_refused_when_the_file_is_opened(tmp_path):
    data = write_video(tmp_path / "in.avi", numbered(1), codec="ffv1").read_bytes()
    huge = data.replace(struct.pack("<2i", 96, 64), struct.pack("<2i", 9000, 9000))
    (tmp_path / "in.avi").write_bytes(huge)
    with pytest.raises(DamenetError, match=r"past the limit .* 36 megapixels"):
        open_source(tmp_path / "in.avi")


def test_the_decoder_refuses_a_frame_that_outgrows_the_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(file._DECODER_LIMIT, "max_pixels", "20000")
    parts = [write_video(tmp_path / f"{s[0]}.h264", numbered(5, s)) for s in ((96, 64), (256, 256))]
    (tmp_path / "in.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    shapes = set()
    with pytest.raises(DamenetError), open_source(tmp_path / "in.h264") as source:
        shapes.update(capture.frame.shape for capture in source)
    assert shapes == {(64, 96, 3)}


@pytest.mark.parametrize("name", ["vol été 雨.mp4", "a ! b.mp4", "12:30 %d.mp4", "pipe:0.mp4"])
def test_names_are_only_names(stream, clip, tmp_path, name):
    clip.rename(tmp_path / name)
    assert stream("--input", name, "--output", f"{name}.out.mp4", "--max-frames", 2).code == 0
    assert len(read_video(tmp_path / f"{name}.out.mp4")[0]) == 2


def test_closing_a_file_ends_its_iteration(clip):
    with open_source(clip) as source:
        captures = iter(source)
        assert next(captures).index == 0
    assert len(list(captures)) <= 1
