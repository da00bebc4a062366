import argparse
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from damenet import DamenetError
from damenet.cli import stream as command
from damenet.configs.stream import Endpoint, StreamConfig, load_stream_config
from tests.runtime.fakes import scene
from tests.runtime.rig import ROOT, PretendCamera, frame_number, read_lines, read_video


@pytest.mark.parametrize(
    "flags",
    [
        ["--output", "clip.mp4"],
        ["--output", "sub/../clip.mp4"],
        ["--output", "."],
        ["--output", "soft.mp4"],
        ["--output", "hard.mp4"],
        ["--raw-output", "clip.mp4"],
        ["--telemetry", "clip.mp4"],
        ["--telemetry", "hard.jsonl"],
    ],
)
def test_an_output_that_is_the_input_is_refused(stream, clip, tmp_path, flags):
    original = clip.read_bytes()
    (tmp_path / "soft.mp4").symlink_to(clip)
    for name in ("hard.mp4", "hard.jsonl"):
        os.link(clip, tmp_path / name)
    run = stream("--input", clip, *flags)
    assert run.code == 1
    assert "is an input" in run.error
    assert clip.read_bytes() == original


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give --camera, --input or --demo"),
        (["--input", "absent.mp4"], "absent.mp4 does not exist"),
        (["--input", "x" * 5000], "does not exist"),
        (["--demo", "~nobody-at-all/a.jpg"], "is not a photo"),
        (["--input", "empty.mp4"], "empty.mp4 is not a readable video"),
        (["--input", "ftp://127.0.0.1/a"], "srt:// and csi://"),
        (["--camera", "/dev/video987"], "no camera at /dev/video987"),
        (["--camera", "csi://0 ! filesink"], "as in csi://0"),
        (["--demo", "absent.jpg"], "absent.jpg is not a photo"),
        (["--demo", "--size", "big"], "WIDTHxHEIGHT"),
        (["--demo", "--size", "9000x9000"], "past the limit"),
        (["--demo", "--fps", "nan"], "fps"),
        (["--demo", "--max-frames", "0"], "max_frames"),
        (["--demo", "--output", "out.gif"], "end the name in .mp4"),
        (["--demo", "--output", "rtp://127.0.0.1:99999"], "rtp://HOST:PORT"),
        (["--demo", "--output", "rtp://127.0.0.1:5600?ttl=1"], "rtp://HOST:PORT"),
        (["--demo", "--output", "a.mp4", "--raw-output", "a.mp4"], "two outputs"),
        (["--demo", "--output", "empty.mp4/a.mp4"], "cannot write empty.mp4/a.mp4"),
        (["--demo", "--preview", "everywhere"], "HOST:PORT"),
        (["--demo", "--config", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_a_mistake_gets_one_line(stream, tmp_path, flags, words):
    (tmp_path / "empty.mp4").touch()
    run = stream(*flags)
    assert run.code != 0
    assert words in run.error
    assert run.error.count("\n") == 1


def test_a_file_with_no_output_is_written_under_its_own_name(stream, clip, tmp_path):
    assert "writing clip-restored.mp4" in stream("--input", clip).log
    assert len(read_video(tmp_path / "clip-restored.mp4")[0]) == 32


def test_a_headless_camera_with_no_output_is_recorded(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "open_source", lambda *_: PretendCamera())
    monkeypatch.setattr(command, "why_no_window", lambda: "there is no display")
    assert stream("--camera", "--max-frames", 3).code == 0
    assert len(read_video(tmp_path / "restored.mp4")[0]) == 3
    assert "use --preview" in stream("--camera", "--window").error


def test_the_window_shows_frames_and_takes_keys(stream, monkeypatch):
    shown, keys = [], [ord("b")]
    monkeypatch.setattr(command, "open_source", lambda *_: PretendCamera())
    monkeypatch.setattr(command, "why_no_window", lambda: None)
    monkeypatch.setattr(cv2, "namedWindow", lambda *_: None)
    monkeypatch.setattr(cv2, "destroyAllWindows", lambda: None)
    monkeypatch.setattr(cv2, "imshow", lambda _, frame: shown.append(frame))
    monkeypatch.setattr(
        cv2, "waitKey", lambda _: keys.pop() if keys else ord("q") if len(shown) > 5 else -1
    )
    run = stream("--camera")
    assert run.code == 0
    assert " restored" in run.log
    assert " bypass" in run.log


def test_missing_folders_are_made_and_raw_is_recorded_too(stream, clip, tmp_path):
    assert stream("--input", clip, "--output", "a/b/", "--raw-output", "a/b/").code == 0
    assert frame_number(read_video(tmp_path / "a/b/clip.mp4")[0][20], gain=1.25) == 20
    assert frame_number(read_video(tmp_path / "a/b/clip-raw.mp4")[0][20]) == 20


def test_a_run_that_cannot_start_leaves_earlier_outputs_alone(stream, tmp_path):
    for name in ("out.mp4", "out.jsonl", "in.mp4"):
        (tmp_path / name).write_text("earlier")
    assert stream("--input", "in.mp4", "--output", "out.mp4", "--telemetry", "out.jsonl").code == 1
    assert (tmp_path / "out.mp4").read_text() == (tmp_path / "out.jsonl").read_text() == "earlier"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("full", ["out.mp4", "out.jsonl"])
def test_a_full_disk_fails_a_file_run(stream, clip, tmp_path, full):
    (tmp_path / full).symlink_to("/dev/full")
    run = stream("--input", clip, "--output", "out.mp4", "--telemetry", "out.jsonl")
    assert (run.code, run.error) == (1, f"error: cannot write {full}: No space left on device\n")


def test_a_fault_sends_the_raw_frame_and_says_so(stream, backend, clip, tmp_path):
    backend.fail_next("nan")
    assert stream("--input", clip, "--output", "out.mp4", "--telemetry", "t.jsonl").code == 0
    first, second = read_lines(tmp_path / "t.jsonl")[:2]
    assert (first["mode"], second["mode"], second["fault"]) == ("fault", "restored", None)
    assert first["fault"]
    assert np.median(read_video(tmp_path / "out.mp4")[0][0]) == pytest.approx(20, abs=2)


def test_a_file_of_which_nothing_was_restored_is_a_failure(stream, backend, clip):
    backend.fail_next("raise")
    assert "no frame could be restored" in stream("--input", clip, "--max-frames", 1).error


def test_photos_keep_their_names_and_failures_are_named(stream, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "in/sub/a.png"), scene())
    for name in ("empty.jpg", "void.jpg"):
        (tmp_path / "in" / name).touch()
    run = stream("--input", "in", "--telemetry", "t.jsonl")
    assert run.code == 1
    assert "empty.jpg" in run.log
    assert "void.jpg" in run.log
    assert cv2.imread(str(tmp_path / "in-restored/sub/a.png")).mean() > 1.2 * scene().mean()
    assert [(t["file"], t["mode"]) for t in read_lines(tmp_path / "t.jsonl")] == [
        ("sub/a.png", "restored")
    ]
    assert stream("--input", "in/sub/a.png", "--output", "new.dir/").code == 0
    assert (tmp_path / "new.dir/a.png").is_file()
    assert stream("--input", "in", "--telemetry", "in/sub/a.png").code == 1
    assert np.array_equal(cv2.imread(str(tmp_path / "in/sub/a.png")), scene())


def test_the_command_line_wins_over_the_config(stream, clip, tmp_path):
    text = "version: 1\r\ncamera: csi://0\r\nmax-frames: 2\r\nbypass: yes\r\noutput: été.mp4\r\n"
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8-sig")
    run = stream("--config", "c.yaml", "--input", clip, "--no-bypass")
    assert "2 frames: 2 restored" in run.log
    assert len(read_video(tmp_path / "été.mp4")[0]) == 2
    assert "is an input" in stream("--config", "c.yaml", "--telemetry", "c.yaml").error


def test_every_flag_has_a_key():
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    flags = {action.dest for action in parser._actions} - {"help", "config"}
    assert flags == set(StreamConfig.model_fields) - {"version"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("camera: 0\nouput: a.mp4", "c.yaml: unknown key ouput"),
        ("camera: 0\nversion: 2", "c.yaml: version"),
        ("camera: 0\ninput: a.mp4", "only one of"),
        ("camera: 0\nmax-frames: 1\nmax_frames: 2", "given twice"),
    ],
)
def test_a_bad_config_names_the_key(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(DamenetError, match=words):
        load_stream_config(tmp_path / "c.yaml", {})


def test_the_preview_is_off_and_on_loopback_unless_told():
    assert StreamConfig().preview is None
    assert StreamConfig(preview=True).preview == Endpoint("127.0.0.1", 8080)
    assert StreamConfig(preview=1).preview == Endpoint("127.0.0.1", 1)
    assert StreamConfig(preview="0.0.0.0:80").preview == Endpoint("0.0.0.0", 80)


def test_the_deployed_config_loads():
    config = load_stream_config(ROOT / "deploy/stream.yaml", {})
    assert (config.camera, config.size) == ("csi://0", (1280, 720))
