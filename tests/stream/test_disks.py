import errno
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from damenet.runtime.sinks import h264, outlet, recorder, telemetry
from tests.core.fakes import scene
from tests.stream.rig import feed, live_outputs, read_lines, read_video, wait_until


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Makes `tmp_path` a disk of `disk.size` bytes, as far as recordings can tell."""
    disk, write = SimpleNamespace(size=100_000), h264.Muxer.write

    def free():
        return max(0, disk.size - size_of(tmp_path))

    def write_if_room(self, picture):
        if free() < len(picture.data):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, picture)

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free()))
    monkeypatch.setattr(h264.Muxer, "write", write_if_room)
    return disk


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def state_of(outputs):
    return outputs.states[0].state, outputs.states[0].reason


def test_the_oldest_segments_make_room_on_a_disk_smaller_than_the_cap(disk):
    highest = 0
    for _flight in range(2):
        Path("notes.txt").write_bytes(bytes(disk.size - size_of(".") if highest else 0))
        outputs = live_outputs(output="f/", max_disk_gb=20)
        feed(outputs, np.arange(60) / 2, scene)
        outputs.close()
        assert not outputs.failures
        files = sorted(Path("f").iterdir())
        assert int(files[0].stem[-5:]) > highest + 1
        highest = int(files[-1].stem[-5:])
        assert size_of("f") > disk.size / 4
        assert all(read_video(file)[0] for file in files)
    assert Path("notes.txt").stat().st_size


def test_a_disk_with_nothing_of_ours_to_delete_is_reported_until_it_has_room(disk, caplog):
    caplog.set_level("INFO", "damenet")
    disk.size = 0
    outputs = live_outputs(output="f/", max_disk_gb=20)
    feed(outputs, np.arange(8) / 2)
    wait_until(lambda: not outputs._ends[0].outlet._items and state_of(outputs)[1])
    assert state_of(outputs) == ("failed", "No space left on device")
    assert not outputs.all_failing
    assert "recording to" not in caplog.text
    disk.size = 100_000
    feed(outputs, np.arange(8, 12) / 2)
    outputs.close()
    assert state_of(outputs) == ("ok", None)
    assert caplog.text.count("No space left") == 1
    assert all(read_video(file)[0] for file in Path("f").iterdir())


def test_without_a_cap_nothing_is_deleted(disk):
    outputs = live_outputs(output="f/", segment_seconds=1)
    feed(outputs, np.arange(60) / 2, scene)
    outputs.close()
    assert state_of(outputs) == ("failed", "No space left on device")
    assert Path("f/restored-00001.mp4").exists()


def test_the_cap_bounds_the_telemetry_and_keeps_its_newest_lines():
    Path("t-00001.jsonl").write_text("the user's own\n")
    outputs = live_outputs(telemetry="t.jsonl", max_disk_gb=20e-6)
    feed(outputs, np.arange(300) / 30)
    outputs.close()
    stranger, *files = sorted(Path().iterdir())
    assert stranger.read_text() == "the user's own\n"
    assert 15_000 < sum(file.stat().st_size for file in files) <= 20_000
    indices = [line["index"] for file in files for line in read_lines(file)]
    assert indices == list(range(indices[0], 300))


@pytest.mark.parametrize("name", ["f/", "f/out.mkv"])
def test_a_removed_folder_is_reported_and_recording_resumes(monkeypatch, caplog, name):
    monkeypatch.setattr(outlet, "RETRY_S", 600)
    monkeypatch.setattr(telemetry, "_SYNC_S", 0)
    outputs = live_outputs(output=name, telemetry="f/t.jsonl")
    feed(outputs, np.arange(10) / 10)
    wait_until(lambda: len(read_lines(Path("f/t.jsonl"))) == 10)
    shutil.rmtree("f")
    feed(outputs, np.arange(10, 50) / 10)
    outputs.close()
    assert len(outputs.failures) == caplog.text.count("was removed or moved") == 2
    assert [each.state for each in outputs.states] == ["ok", "ok"]
    (video,) = Path("f").glob("*-00*")
    assert len(read_video(video)[0]) >= 20
    assert read_lines(Path("f/t.jsonl"))[-1]["recordings"][0]["file"] == str(video)


def test_a_stuck_disk_shows_as_failed(monkeypatch):
    freed = threading.Event()
    monkeypatch.setattr(recorder.Recorder, "write", lambda *_: freed.wait())
    outputs = live_outputs(output="f/")
    assert outputs.states[0].folder == Path("f")
    assert state_of(outputs) == ("starting", None)
    outputs._ends[0].outlet._patience_s = 0.01
    feed(outputs, [0])
    wait_until(lambda: state_of(outputs) == ("failed", "stuck for more than 0.01 s"))
    freed.set()
    outputs.close()
    assert state_of(outputs) == ("ok", None)


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link", "log.txt"])
def test_telemetry_on_standard_output_adds_to_the_log_there(stream, clip, mode, name):
    Path("link").symlink_to("/dev/stdout")
    saved = os.dup(1)
    with Path("log.txt").open(mode, buffering=0) as log:
        log.write(b'{"earlier": true}\n')
        os.dup2(log.fileno(), 1)
        try:
            assert stream("--input", clip, "--telemetry", name, "--max-frames", 2).code == 0
        finally:
            os.dup2(saved, 1)
            os.close(saved)
        log.write(b'{"later": true}\n')
    keys = [next(iter(line)) for line in read_lines(Path("log.txt"))]
    assert keys == ["earlier", "version", "version", "later"]
