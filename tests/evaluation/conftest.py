import json

import pytest

from damenet.cli.main import main
from tests.core.fakes import FakeBackend
from tests.mdur.pictures import save, scene


@pytest.fixture
def photos(tmp_path):
    save(tmp_path / "photos" / "a.jpg", scene(0, (64, 64)))
    save(tmp_path / "photos" / "site" / "b.png", scene(1, (70, 65)))
    return tmp_path / "photos"


@pytest.fixture
def backend(monkeypatch):
    """What `damenet evaluate` opens. It takes a dark frame for low light, and brightens it."""
    fake = FakeBackend(lambda thumbnail: {"low_light": float(thumbnail.mean() < 70)}, gain=3)
    monkeypatch.setattr("damenet.cli.evaluate.open_backend", lambda *_: fake)
    return fake


@pytest.fixture
def evaluate(backend, tmp_path):
    """Run the command into `tmp_path / "out"`, and return its JSON."""

    def run(source, *options):
        command = ["evaluate", "--input", str(source), "--output", str(tmp_path / "out"), *options]
        assert main(command) == 0
        return json.loads((tmp_path / "out" / "scores.json").read_bytes())

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail, and return its one line."""

    def run(*command):
        try:
            status = main([str(part) for part in command])
        except SystemExit as stop:
            status = stop.code
        (line,) = capsys.readouterr().err.splitlines()
        assert status
        return line

    return run
