import threading
from types import SimpleNamespace

import pytest

from damenet.cli.main import main
from damenet.configs.stream import StreamConfig
from damenet.runtime.app import controls
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.live.outputs.plan import plan_outputs
from damenet.runtime.restorer import Restorer
from tests.runtime.fakes import FakeBackend
from tests.runtime.rig import (
    Peer,
    PretendCamera,
    RtspCamera,
    StreamProcess,
    numbered_frame,
    wait_until,
    write_video,
)


@pytest.fixture
def backend(monkeypatch):
    """With it a flat frame, as the tests number them, is not taken for a blank screen."""
    monkeypatch.setattr("damenet.runtime.model.is_scene", lambda *_: True)
    return FakeBackend()


@pytest.fixture
def stream(backend, tmp_path, monkeypatch, capsys, caplog):
    """Run the command in this process, in `tmp_path`, on the fake backend."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(controls, "Restorer", lambda *_: Restorer(backend=backend))

    def run(*arguments):
        caplog.clear()
        try:
            code = main(["stream", *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        return SimpleNamespace(code=code, out=printed.out, error=printed.err, log=caplog.text)

    return run


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", [numbered_frame(n) for n in range(32)], g="8")


@pytest.fixture
def launch(tmp_path):
    processes = []

    def start(*arguments, **fake):
        processes.append(StreamProcess(tmp_path, *arguments, **fake))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def camera(tmp_path):
    frames = [numbered_frame(n) for n in range(32)]
    server = RtspCamera(tmp_path, write_video(tmp_path / "loop.mp4", frames, g="8", bf="0"))
    yield server
    server.kill()


@pytest.fixture
def peers(tmp_path):
    """Makes a `Peer` of any kind, and kills it afterwards."""
    made = []

    def make(kind=Peer, *arguments):
        made.append(kind(tmp_path, *arguments))
        return made[-1]

    yield make
    for peer in made:
        peer.kill()


@pytest.fixture
def flying(backend):
    """Start a live pipeline with these settings, and wait for its first frame."""
    running = []

    def start(source=None, **settings):
        config = StreamConfig(**settings)
        plan = plan_outputs(config, True, None)
        pipeline = Pipeline(config, source or PretendCamera(), Restorer(backend=backend), plan)
        running.append((pipeline, threading.Thread(target=pipeline.run)))
        running[-1][1].start()
        wait_until(lambda: pipeline.monitor.latest)
        return pipeline

    yield start
    for pipeline, thread in running:
        pipeline.stop()
        thread.join()
