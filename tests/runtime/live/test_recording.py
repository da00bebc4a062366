import errno
import os
import signal
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock, Mock

import av
import numpy as np
import pytest

from damenet.core.picture import Picture
from damenet.core.yuv import BT601, BT709, Coding
from damenet.runtime.live.outputs import encoder, jetson, outlet
from damenet.runtime.live.recording import recorder
from damenet.runtime.live.recording.telemetry import describe
from damenet.runtime.live.recording.timeline import TICKS_PER_S, Timeline
from tests.runtime.fakes import scene
from tests.runtime.rig import (
    PretendCamera,
    feed,
    frame_number,
    live_outputs,
    needs,
    numbered_frame,
    read_lines,
    read_video,
    result_of,
    wait_until,
    write_video,
)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines():
    return read_lines(Path("t.jsonl"))


def fly(times_s, frame_of=numbered_frame, **settings):
    outputs = live_outputs(**settings)
    feed(outputs, times_s, frame_of)
    outputs.close()
    return outputs


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_recording_lasts_as_long_as_the_flight_whatever_the_stated_rate(tmp_path, suffix):
    kept = np.flatnonzero(np.random.default_rng(0).random(150) < 0.5)
    fly(kept / 30, fps=240.0, output=f"out{suffix}")
    frames, _, length_s = read_video(tmp_path / f"out{suffix}")
    assert len(frames) == len(kept)
    assert length_s == pytest.approx((kept[-1] - kept[0] + 1) / 30, rel=0.02)


@pytest.mark.parametrize("step_s", [86400.0, -3600.0])
def test_setting_the_clock_in_flight_leaves_no_gap(step_s):
    offset_s = [0.0]
    timeline = Timeline(True, 10, lambda: offset_s[0])
    ticks = []
    for index in range(8):
        offset_s[0] = step_s * (index >= 3)  # frame 3 was already captured by then
        time_s = 1.7e9 + index / 10 + step_s * (index >= 4)
        ticks.append(timeline.place(result_of(None, index, time_s)).pts)
    assert ticks == pytest.approx(np.arange(8) * TICKS_PER_S / 10, abs=1)


@pytest.mark.parametrize("source", ["camera", "file"])
def test_a_killed_recording_still_plays(launch, tmp_path, source):
    outputs = [part for s in ("mp4", "mkv", "ts") for part in ("--output", f"out.{s}")]
    outputs += ["--telemetry", "t.jsonl"]
    if source == "camera":
        process = launch("--camera", *outputs, pretend_camera=0.003)
    else:
        write_video(tmp_path / "in.mp4", [numbered_frame(n) for n in range(400)], rate=5)
        process = launch("--input", "in.mp4", *outputs, "--segment-seconds", 600, delay_s=0.02)
    wait_until(lambda: any(t["index"] >= (300 if source == "camera" else 50) for t in lines()))
    process.kill()
    assert process.wait() == -signal.SIGKILL
    stem = "out" if source == "camera" else "out-00001"
    for suffix in ("mp4", "mkv", "ts"):
        times_s = read_video(tmp_path / f"{stem}.{suffix}")[1]
        assert times_s[-1] - times_s[0] >= 9


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_what_has_been_synced_is_never_a_second_behind(tmp_path, monkeypatch, suffix):
    output, synced = tmp_path / f"out{suffix}", []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(output.read_bytes()))
    fly(np.arange(40) / 10, output=output.name)
    counts = [0]
    for data in filter(lambda data: len(data) > 1500, synced):
        (tmp_path / f"cut{suffix}").write_bytes(data)
        counts.append(len(read_video(tmp_path / f"cut{suffix}")[0]))
    assert counts[-1] == 40
    assert np.diff(counts).max() <= 10


def test_telemetry_says_where_each_frame_is(tmp_path):
    times_s = np.arange(30) / 10
    fly(times_s, output="rec/", raw_output="rec/", telemetry="t.jsonl", segment_seconds=1)
    videos = {f"rec/{path.name}": read_video(path) for path in (tmp_path / "rec").iterdir()}
    assert set(videos) == {f"rec/{v}-0000{n}.mp4" for v in ("restored", "raw") for n in (1, 2, 3)}
    assert len(lines()) == 30
    for line in lines():
        assert len(line["recordings"]) == 2
        for place in line["recordings"]:
            frames, stamps_s, _ = videos[place["file"]]
            assert frame_number(frames[place["frame"]]) == line["index"]
            assert stamps_s[place["frame"]] == pytest.approx(place["time"], abs=1e-3)


def test_telemetry_shows_the_tier_and_that_the_governor_holds_it_down():
    line = describe(replace(result_of(None), tier="tone", wanted_tier="video"))
    assert (line["tier"], line["wanted_tier"]) == ("tone", "video")


def test_telemetry_of_release_0_1_is_appended_to_and_keeps_its_keys(tmp_path):
    released = (
        '{"version": 1, "index": 7, "time": 1.5, "scores": {"rain": 0.9}, "active": ["rain"], '
        '"mode": "restored", "latency_ms": 20.0, "dropped": 2, "fault": null, "tier": "video",'
        ' "wanted_tier": "video", "recordings": []}'
    )
    (tmp_path / "flight.log").write_text(f"{released}\n")
    fly([0], telemetry="flight.log")
    old, new = read_lines(tmp_path / "flight.log")
    assert old.keys() < new.keys()
    assert old["version"] == new["version"]


def test_a_restart_never_overwrites_an_earlier_flight(tmp_path):
    for count in (3, 4, 5):
        fly(np.arange(count) / 30, output="flight.mp4", telemetry="t.jsonl")
        with (tmp_path / "t.jsonl").open("a") as telemetry:
            telemetry.write('{"cut": "by the power"}')
    names = ("flight.mp4", "flight-00001.mp4", "flight-00002.mp4")
    assert [len(read_video(tmp_path / name)[0]) for name in names] == [3, 4, 5]
    assert sum("index" in line for line in lines()) == 12


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_the_cap_deletes_only_our_oldest_segments(tmp_path, suffix):
    strangers = [write_video(tmp_path / f"{n}{suffix}", [scene()]) for n in ("f-00001", "f-x")]
    for _ in range(2):
        fly(np.arange(24) / 2, scene, output=f"f{suffix}", max_disk_gb=60e-6)
    ours = sorted(set(tmp_path.iterdir()) - set(strangers))
    assert all(path.exists() for path in strangers)
    assert 20_000 < sum(path.stat().st_size for path in ours) <= 60_000
    numbers = [int(path.stem[2:]) for path in ours]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert numbers[0] > 3
    assert all(read_video(path)[0] for path in ours)


def test_a_stuck_disk_holds_up_no_other_output(tmp_path, monkeypatch):
    freed, write = threading.Event(), recorder.Recorder.write

    def stuck(self, picture):
        if self.name == "slow.mp4" and picture.number == 5:
            freed.wait()
        write(self, picture)

    monkeypatch.setattr(recorder.Recorder, "write", stuck)
    outputs = live_outputs(output=["slow.mp4", "fast.mp4"], telemetry="t.jsonl")
    feed(outputs, np.arange(350) / 30)
    wait_until(lambda: len(lines()) == 350)
    freed.set()
    outputs.close()
    assert len(read_video(tmp_path / "fast.mp4")[0]) == 350
    frames, times_s, _ = read_video(tmp_path / "slow.mp4")
    assert outputs.dropped == {"slow.mp4": 44}
    assert [frame_number(f) for f in frames] == [round(t * 30) % 32 for t in times_s]
    assert [place["file"] for place in lines()[20]["recordings"]] == ["fast.mp4"]


def test_a_failed_recording_resumes_in_a_new_file(tmp_path, monkeypatch):
    write = recorder._VideoFile.write

    def flaky(self, picture):
        if picture.number == 15:
            raise OSError(errno.EIO, "Input/output error")
        return write(self, picture)

    monkeypatch.setattr(recorder._VideoFile, "write", flaky)
    monkeypatch.setattr(outlet, "RETRY_S", 0)
    outputs = fly(np.arange(30) / 10, output="out.mp4")
    assert outputs.failures == ["cannot write out.mp4: Input/output error"]
    assert [len(read_video(tmp_path / n)[0]) for n in ("out.mp4", "out-00001.mp4")] == [15, 10]


def test_in_flight_a_failing_output_stops_no_other(stream, tmp_path, monkeypatch):
    monkeypatch.setattr("damenet.cli.stream.open_source", lambda *_: PretendCamera())
    (tmp_path / "blocked").touch()
    run = stream(
        "--camera", "--output", "blocked/a.mp4", "--output", "good.mp4", "--max-frames", 25
    )
    assert run.code == 1
    assert run.error.startswith("error: cannot write blocked/a.mp4")
    assert len(read_video(tmp_path / "good.mp4")[0]) > 10


def test_a_run_whose_only_recording_fails_goes_on_and_records_again(launch, tmp_path):
    process = launch("--camera", "--output", "out.mp4", pretend_camera=0.003, max_file_bytes=6000)
    wait_until(lambda: "out.mp4 works again" in process.log)
    process.terminate()
    assert process.wait(60) == 1
    assert process.log.splitlines()[-1] == "error: cannot write out.mp4: File too large"
    assert "Traceback" not in process.log
    assert read_video(tmp_path / "out.mp4")[0]
    assert (tmp_path / "out-00001.mp4").exists()


def test_a_run_whose_only_recording_could_never_start_ends(stream, tmp_path, monkeypatch):
    monkeypatch.setattr("damenet.cli.stream.open_source", lambda *_: PretendCamera())
    (tmp_path / "blocked").touch()
    assert "cannot write blocked/a.mp4" in stream("--camera", "--output", "blocked/a.mp4").error


def test_a_source_is_scaled_down_to_the_size_and_the_raw_recording_is_not(stream, clip, tmp_path):
    flags = "--input", clip, "--raw-output", "raw.mp4", "--max-frames", 2
    assert stream(*flags, "--size", "48x48", "--output", "o.mp4").code == 0
    assert read_video(tmp_path / "o.mp4")[0][0].shape == (32, 48, 3)
    assert read_video(tmp_path / "raw.mp4")[0][0].shape == (64, 96, 3)
    assert stream(*flags[:2], *flags[4:], "--size", "720p", "--output", "same.mp4").code == 0
    assert read_video(tmp_path / "same.mp4")[0][0].shape == (64, 96, 3)


@pytest.mark.parametrize("coding", [Coding(BT709), Coding(BT601, full_range=True), Coding(bits=10)])
def test_planes_reach_the_encoder_without_bgr_and_keep_their_colour(tmp_path, coding):
    colour = np.full((64, 96, 3), (40, 190, 220), np.uint8)
    picture = Picture(Picture(colour).yuv(coding))
    fly([0, 0.1], lambda _: picture, output="o.mp4", telemetry="t.jsonl")
    assert picture._bgr is None
    with av.open("o.mp4") as container:
        shown = Picture.from_av(next(container.decode(video=0)))
    assert shown.coding == Coding(coding.matrix)
    assert np.abs(shown.bgr.astype(int) - colour).max() <= 3


def test_the_hardware_encoder_s_bursts_are_bounded_to_half_a_second(monkeypatch):
    monkeypatch.setattr(jetson.subprocess, "Popen", Mock(side_effect=OSError))
    monkeypatch.setattr(jetson.socket, "socketpair", lambda: (Mock(), MagicMock()))
    with pytest.raises(OSError):
        jetson.HardwareH264((64, 96), 30, 800)
    assert {"bitrate=800000", "vbv-size=50000"} < set(jetson.subprocess.Popen.call_args.args[0])


def test_a_stopped_file_run_keeps_its_frames_and_fails(launch, tmp_path):
    write_video(tmp_path / "in.mp4", [numbered_frame(n) for n in range(200)])
    process = launch(
        "--input", "in.mp4", "--output", "o.mp4", "--telemetry", "t.jsonl", delay_s=0.2
    )
    wait_until(lines)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    assert f"stopped after {len(read_video(tmp_path / 'o.mp4')[0])} frames" in process.log


def test_live_video_of_an_odd_size_is_padded_for_receivers(tmp_path):
    fly([0, 0.1], lambda n: numbered_frame(n, (641, 481)), output="out.mp4")
    assert read_video(tmp_path / "out.mp4")[0][0].shape == (482, 642, 3)


@needs("gst-launch-1.0")
def test_a_gstreamer_encoder_makes_a_key_each_second_at_the_real_rate(monkeypatch):
    """Like the Jetson's, this one counts frames between keys."""
    monkeypatch.setattr(jetson, "_ENCODER", "x264enc tune=zerolatency key-int-max={fps}")
    with closing(jetson.HardwareH264((64, 96), 30, 500)) as hardware:
        keys = [
            hardware.encode(Picture(numbered_frame(0)), n * TICKS_PER_S // 5)[1] for n in range(26)
        ]
    assert list(np.flatnonzero(keys)) == [0, 10, 15, 20, 25]


@needs("gst-launch-1.0")
def test_a_gstreamer_encoder_gives_h265_too(monkeypatch):
    monkeypatch.setattr(jetson, "_ENCODER", "x265enc tune=zerolatency key-int-max={fps}")
    with closing(jetson.HardwareH264((64, 96), 5, 500, "hevc")) as hardware:
        keys = [
            hardware.encode(Picture(numbered_frame(0)), n * TICKS_PER_S // 5)[1] for n in range(6)
        ]
    assert list(np.flatnonzero(keys)) == [0, 5]


@needs("gst-launch-1.0")
@pytest.mark.parametrize(
    ("element", "falls_back"),
    [("x264enc tune=zerolatency key-int-max=10", False), ("nosuchencoder", True)],
)
def test_a_gstreamer_encoder_is_used_if_it_answers(
    tmp_path, monkeypatch, caplog, element, falls_back
):
    monkeypatch.setattr(jetson, "_ENCODER", element)
    monkeypatch.setattr(encoder, "has_hardware_encoder", lambda _: True)
    outputs = fly(np.arange(20) / 10, output="out.mp4", segment_seconds=1)
    assert not outputs.failures
    assert ("using libx264" in caplog.text) == falls_back
    assert ('no element "nosuchencoder"' in caplog.text) == falls_back
    frames = [f for n in (1, 2) for f in read_video(tmp_path / f"out-0000{n}.mp4")[0]]
    assert [frame_number(frame) for frame in frames] == list(range(20))
