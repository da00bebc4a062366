import json

import cv2
import pytest

from damenet.cli.main import main
from tests.mdur.pictures import save, scene
from tests.runtime.fakes import FakeBackend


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
    # Scores are worked out by hand on flat pictures, which would pass for blank screens.
    monkeypatch.setattr("damenet.runtime.model.is_scene", lambda *_: True)
    return fake


@pytest.fixture
def as_median(backend):
    """Makes the backend restore by a median of this size."""

    def change(size_px):
        plain = backend.answer

        def answer(network, inputs):
            outputs = plain(network, inputs)
            if network == "restorer":
                outputs["restored"] = cv2.medianBlur(inputs["frame"][0], size_px)[None]
            return outputs

        backend.answer = answer

    return change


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
