import os
import struct
import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from damenet import DamenetError, open_source
from damenet.core import video
from damenet.core.video import believable_fps
from tests.runtime.fakes import scene
from tests.runtime.rig import (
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
        track = container.streams.video[0]
        assert (track.average_rate, track.frames) == (Fraction(30000, 1001), 20)
        assert track.codec_context.name == "h264"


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
    assert believable_fps(stated, 25.0) == 25
    assert believable_fps(stated) == 30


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
        assert next(container.decode(video=0)).colorspace == {"bt709": 1, "smpte170m": 6}[matrix]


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
        track = container.add_stream("libx264", 30, width=128, height=96)
        for frame in [*(av.VideoFrame.from_ndarray(f, "bgr24") for f in frames), None]:
            container.mux(track.encode(frame))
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


@pytest.mark.parametrize("part", ["decoder", "threads"])
def test_a_lack_of_memory_is_one_line(stream, clip, monkeypatch, part):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    if part == "threads":
        monkeypatch.setattr(threading.Thread, "start", refuse)
    else:
        monkeypatch.setattr(video, "_FRAMES_PROBED", 2**40)
        monkeypatch.setattr(video.Video, "_packets", lambda _: iter([av.Packet(b"damage")] * 40))
    run = stream("--input", clip, "--output", "out.mp4")
    assert (run.code, run.error.count("\n")) == (1, 1)
    assert "there is not enough memory" in run.error


def test_size_scales_a_batchs_larger_clips_down_and_leaves_raw_output(stream, clip, tmp_path):
    write_video(tmp_path / "small.mp4", numbered(1, (32, 16)))
    flags = ("--size", "48x48", "--max-frames", 1)
    assert "ignoring" not in stream("--input", clip, "small.mp4", *flags).log
    assert stream("--input", clip, "--raw-output", "restored/raw.mp4", *flags).code == 0
    sizes = {p.stem: read_video(p)[0][0].shape[:2] for p in tmp_path.glob("restored/*.mp4")}
    assert sizes == {"clip": (32, 48), "small": (16, 32), "raw": (64, 96)}


def test_the_decoder_refuses_a_frame_that_outgrows_the_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(video._DECODER_LIMIT, "max_pixels", "20000")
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


def test_a_second_loop_goes_on_where_the_first_stopped(clip):
    with open_source(clip) as source:
        assert [next(iter(source)).index for _ in range(3)] == [0, 1, 2]
        assert [capture.index for capture in source] == list(range(3, 32))


@needs("ffmpeg")
@pytest.mark.parametrize("sound_s", [0.5, 4])
def test_a_cut_matroska_file_fails_but_not_one_whose_sound_is_longer(stream, tmp_path, sound_s):
    write_video(tmp_path / "mute.mkv", [scene(seed) for seed in range(10)], rate=5)
    sound = ("-f", "lavfi", "-i", f"sine=d={sound_s}:r=8000", "-c:a", "flac")
    ffmpeg("-i", "mute.mkv", *sound, "-c:v", "copy", "in.mkv")
    assert stream("--input", "in.mkv", "--output", "whole.mp4").code == 0
    os.truncate(tmp_path / "in.mkv", (tmp_path / "in.mkv").stat().st_size // 2)
    run = stream("--input", "in.mkv", "--output", "out.mp4")
    saved = len(read_video(tmp_path / "out.mp4")[0])
    assert run.code == 1
    assert f"in.mkv is damaged or cut short: {saved} frames" in run.error


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_the_last_frame_lasts_as_long_as_its_file_says(stream, tmp_path, suffix):
    write_video(tmp_path / "in.mkv", numbered(6), rate=10, pts=[0, 1, 2, 12, 16, 20])
    assert stream("--input", "in.mkv", "--output", f"out{suffix}").code == 0
    assert read_video(tmp_path / f"out{suffix}")[2] == pytest.approx(2.1, abs=0.01)


@needs("ffmpeg")
@pytest.mark.parametrize(("degrees", "aspect"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_the_shape_of_a_pixel_is_kept(stream, tmp_path, degrees, aspect):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=96x64:d=0.3,setsar=4/3", "in.mp4")
    if degrees:
        data = (tmp_path / "in.mp4").read_bytes()
        at, turned = data.index(b"tkhd") + 44, struct.pack(">5i", 0, 65536, 0, -65536, 0)
        (tmp_path / "in.mp4").write_bytes(data[:at] + turned + data[at + 20 :])
    stream("--input", "in.mp4", "--output", "a.mp4", "--output", "a.mkv", "--raw-output", "a.ts")
    for name in ("a.mp4", "a.mkv", "a.ts"):
        with av.open(str(tmp_path / name)) as container:
            assert container.streams.video[0].sample_aspect_ratio == aspect


DJI = "1\n00:00:00,000 --> 00:00:01,000\n[iso : 100] [color_md : {}] [latitude: 10.0]\n"


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("flags", "sidecar", "curve"),
    [
        (("-color_trc", "arib-std-b67"), None, "HDR, HLG"),
        (("-color_trc", "smpte2084"), None, "HDR, PQ"),
        (("-color_trc", "bt709", "-color_primaries", "bt2020"), None, None),
        (("-metadata", "com.dji.camera.ColorGammaSxS=D-Log"), None, "D-Log"),
        ((), ("in.SRT", DJI.format("d_log").encode()), "d_log"),
        ((), ("in.srt", DJI.format("dlog_m").encode("utf-16")), "dlog_m"),
        ((), ("in.srt", DJI.format("default").encode()), None),
        ((), ("inM01.XML", b'<Item name="CaptureGammaEquation" value="s-log3"/>'), "s-log3"),
        (("-i", "s.srt", "-c:s", "mov_text"), ("s.srt", DJI.format("hlg").encode()), "hlg"),
    ],
)
def test_log_and_hdr_video_keeps_its_light_unless_told(stream, tmp_path, flags, sidecar, curve):
    if sidecar:
        (tmp_path / sidecar[0]).write_bytes(sidecar[1])
    picture = ("-f", "lavfi", "-i", "testsrc=s=96x64:d=0.08,format=yuv420p")
    ffmpeg(*picture, *flags, "-movflags", "use_metadata_tags", "in.mp4")
    for forced in ([], ["--factor", "low_light=on"]):
        run = stream("--input", "in.mp4", "--telemetry", "t.jsonl", *forced)
        assert (f"declares a log or HDR curve ({curve})" in run.log) == bool(curve)
        lifted = [line["active"] == ["low_light"] for line in read_lines(tmp_path / "t.jsonl")]
        assert lifted == [bool(forced) or not curve] * 2


def test_a_rate_that_a_file_does_not_follow_gets_a_warning(stream, clip):
    assert "keeps its own timing" in stream("--input", clip, "--fps", 10, "--max-frames", 1).log
    assert "keeps its own" not in stream("--input", clip, "--max-frames", 1).log
