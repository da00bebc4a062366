from contextlib import nullcontext

import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.configs.stream import load_stream_config
from damenet.runtime.app.controls import change_controls, read_controls
from tests.runtime.rig import frame_number, read_lines, read_video


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--factor", "fog=off"], "'fog' is not a factor"),
        (["--factor", "snow"], "such as snow=off"),
        (["--factor", "snow=maybe"], '"off", "auto" or "on"'),
        (["--strength", "1.5"], "strength"),
        (["--strength", "nan"], "strength"),
        (["--protect", "0,0,10"], "(x, y, width, height)"),
        (["--protect", "0,0,0,10"], "(x, y, width, height)"),
        (["--protect=-1,0,5,5"], "(x, y, width, height)"),
        (["--protect=0,0,5,5"] * 65, "limit of 64"),
        (["--tier", "best"], "invalid choice"),
        (["--tier", "video"], "no tier 'video'"),
        (["--min-fps", "-1"], "min_fps"),
        (["--mavlink-component", "1"], "mavlink_component"),
        (["--survey"], "for files and folders"),
    ],
)
def test_a_bad_control_is_one_line_and_nothing_is_written(stream, tmp_path, flags, words):
    run = stream("--demo", "--size", "96x64", "--output", "out.mp4", *flags)
    assert run.code != 0
    assert words in run.error
    assert run.error.count("\n") == 1
    assert not (tmp_path / "out.mp4").exists()


def test_a_live_input_must_be_alone(stream):
    assert "the only --input" in stream("--input", "a.mp4", "--input", "csi://0").error


@pytest.mark.parametrize(
    "text",
    [
        "factor: {snow: off, low-light: on}\nprotect: [0, 0, 32, 8]",
        "factor: [snow=off, low_light=on]\nprotect: 0,0,32,8",
        "factor:\n- snow: off\n- low_light: 'on'\nprotect: [[0, 0, 32, 8]]",
    ],
)
def test_a_config_spells_controls_as_yaml_would_and_a_typed_factor_joins_them(tmp_path, text):
    (tmp_path / "c.yaml").write_text(f"camera: 0\n{text}")
    config = load_stream_config(tmp_path / "c.yaml", {"factor": ["rain=off", "low_light=auto"]})
    assert dict(config.factor) == {"snow": "off", "low_light": "auto", "rain": "off"}
    assert config.protect == ((0, 0, 32, 8),)


def test_the_flags_reach_the_picture(stream, clip, tmp_path):
    def last_frame(*flags):
        assert stream("--input", clip, "--output", "o.mp4", *flags).code == 0
        return read_video(tmp_path / "o.mp4")[0][20]

    assert frame_number(last_frame("--factor", "low_light=off")) == 20
    assert frame_number(last_frame("--strength", "0.5"), gain=1.125) == 20
    frame = last_frame("--protect", "0,0,32,64", "--tier", "photo", "--telemetry", "t.jsonl")
    assert np.median(frame[:, :24]) == pytest.approx(120, abs=2)
    assert np.median(frame[:, 72:]) == pytest.approx(150, abs=2)
    assert {line["tier"] for line in read_lines(tmp_path / "t.jsonl")} == {"photo"}


@pytest.mark.parametrize(
    "bad",
    [{"tier": "video"}, {"min_fps": None}, {"factor": 3}, {"protect": {"x": 1}}, {"model": "x"}],
)
def test_a_change_is_made_whole_or_not_at_all(backend, bad):
    restorer = Restorer(backend=backend)
    change_controls(restorer, {"factor": {"snow": "off"}}, "a test")
    before = read_controls(restorer)
    good = {"strength": 0.5, "factor": {"rain": "on"}, "protect": ["1,2,3,4"]}
    with pytest.raises(DamenetError):
        change_controls(restorer, good | bad, "a test")
    assert read_controls(restorer) == before
    change_controls(restorer, good, "a test")
    assert (restorer.factors["snow"], restorer.factors["rain"]) == ("off", "on")
    assert (restorer.strength, restorer.protected) == (0.5, ((1, 2, 3, 4),))


def test_a_control_may_be_spelt_as_its_flag_is(backend):
    restorer = Restorer(backend=backend)
    change_controls(restorer, {"min-fps": 5}, "a test")
    assert restorer.min_fps == 5


@pytest.mark.parametrize("name", ["min_fps", "strength"])
@pytest.mark.parametrize("value", [-1, 0, 1, 1.5, 241, 1000, 1001])
def test_python_a_flag_and_a_pilot_are_allowed_the_same(backend, name, value):
    restorer = Restorer(backend=backend)
    for ask in (
        lambda: setattr(restorer, name, value),
        lambda: load_stream_config(None, {"camera": "0", name: str(value)}),
        lambda: change_controls(restorer, {name: value}, "a test"),
    ):
        allowed = 0 <= value <= {"min_fps": 1000, "strength": 1}[name]
        with nullcontext() if allowed else pytest.raises(DamenetError, match=f"{name} must be"):
            ask()
