import errno
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from damenet import Restorer
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.live.outputs import muxer, outlet
from damenet.runtime.live.outputs.h264 import X264
from damenet.runtime.live.recording import recorder, telemetry
from damenet.runtime.live.transport.bitstream import Packet
from tests.runtime.fakes import FakeBackend, scene
from tests.runtime.rig import feed, live_outputs, read_lines, read_video, wait_until


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Makes `tmp_path` a disk of `disk.size` bytes, as far as recordings can tell."""
    disk, write = SimpleNamespace(size=100_000), muxer.Muxer.write

    def free():
        return max(0, disk.size - size_of(tmp_path))

    def write_if_room(self, picture):
        if free() < len(picture.data):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, picture)

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free()))
    monkeypatch.setattr(muxer.Muxer, "write", write_if_room)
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
    assert not outputs.all_hopeless
    assert "recording to" not in caplog.text
    disk.size = 100_000
    feed(outputs, np.arange(8, 12) / 2)
    outputs.close()
    assert state_of(outputs) == ("ok", None)
    assert caplog.text.count("No space left") == 1
    assert all(read_video(file)[0] for file in Path("f").iterdir())


def test_a_program_that_takes_all_room_costs_old_footage_only_at_the_rate_of_new(disk, monkeypatch):
    disk.size = 10**9
    settings = {"output": "f/", "telemetry": "f/t.jsonl", "max_disk_gb": 2e-3, "segment_seconds": 4}
    earlier = live_outputs(**settings)
    feed(earlier, np.arange(100) / 2, scene)
    earlier.close()
    before = {path: path.stat().st_size for path in Path("f").iterdir()}
    assert len(before) > 12

    disk.size = 0  # whatever is freed is taken again
    outputs = live_outputs(**settings)
    feed(outputs, np.arange(6) / 2, scene)
    wait_until(lambda: outputs.states[0].making_room and not outputs._ends[0].outlet._items)
    monitor = Monitor(Restorer(backend=FakeBackend()))
    monitor.watch_outputs(lambda: outputs.states)
    assert "disk full, deleting old footage: f/restored.mp4" in monitor.status().line
    monitor.close()
    disk.size = 10**9
    feed(outputs, np.arange(6, 30) / 2, scene)
    outputs.close()
    assert [path.name for path in before if not path.exists()] == ["restored-00001.mp4"]
    assert state_of(outputs) == ("ok", None)
    assert not outputs.states[0].making_room


def test_without_a_cap_a_full_disk_is_waited_out(disk):
    disk.size = 0
    outputs = live_outputs(output="o.mp4")
    feed(outputs, np.arange(4) / 2)
    wait_until(lambda: not outputs._ends[0].outlet._items and state_of(outputs)[1])
    assert not outputs.all_hopeless
    disk.size = 100_000
    feed(outputs, np.arange(4, 10) / 2)
    outputs.close()
    assert [len(read_video(file)[0]) for file in Path().iterdir()] == [6]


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
    outputs._ends[0].outlet._stuck_s = 0.01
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


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_a_file_that_cannot_be_started_is_not_left_open(tmp_path, monkeypatch):
    def held():
        return sum(each.resolve() == Path("/dev/full") for each in Path("/proc/self/fd").iterdir())

    def claim_full(path, *_):
        path.symlink_to("/dev/full")
        return path, 0

    monkeypatch.setattr(recorder, "claim_file", claim_full)
    data, key = X264((32, 32), 10, True, 100).encode(np.zeros((32, 32, 3), np.uint8), 0)
    sink, before = recorder.Recorder(recorder.Recording(tmp_path / "out.mp4")), held()
    for _ in range(3):
        with pytest.raises(OSError, match="No space left"):
            sink.write(Packet(data, key, 0, 0, 9000))
        sink.close()
    assert held() <= before


def test_a_failure_that_mends_at_once_is_shown_for_long_enough_to_be_seen(monkeypatch):
    monkeypatch.setattr(outlet, "_FAILURE_SHOWN_S", 600)
    sink = Mock(write=Mock(side_effect=[outlet.Setback("gone"), None, None]))
    queue = outlet.Outlet(sink, 3, True, 600)
    for item in (1, 2, 3):
        queue.put(item)
    wait_until(lambda: sink.write.call_count == 3)
    assert queue.state == ("failed", "gone")
    monkeypatch.setattr(outlet, "_FAILURE_SHOWN_S", 0)
    assert queue.state == ("ok", None)
    queue.finish()
