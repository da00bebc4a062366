import datetime
from pathlib import Path

import pytest
import yaml

from damenet import DamenetError
from damenet.configs.stream import StreamConfig, load_stream_config
from damenet.core.settings import parse_yaml
from damenet.core.sizes import NAMED_SIZES_HW


@pytest.fixture
def load(tmp_path):
    def run(text):
        (tmp_path / "c.yaml").write_text(f"version: 1\ninput: a.mp4\n{text}")
        return load_stream_config(tmp_path / "c.yaml", {})

    return run


@pytest.mark.parametrize(
    "name", ["2024-05-01", "2024-13-45", "20240501", "2024_05_01", "007", "1.10", "12:30", "0"]
)
def test_a_name_like_a_date_or_a_number_is_kept_as_spelt(load, name):
    config = load(f"output: {name}\nraw-output: {name}\nmodel: {name}\nfps: 2.5\nmax-frames: 10")
    assert (config.output, config.raw_output, config.model) == ((name,), name, Path(name))
    assert (config.fps, config.max_frames) == (2.5, 10)


def test_dates_are_text_in_every_config_but_not_for_other_users_of_pyyaml():
    assert parse_yaml("a: 2024-13-45\nb: 1e-3", "c") == {"a": "2024-13-45", "b": 0.001}
    assert yaml.safe_load("[2024-05-01, 7]") == [datetime.date(2024, 5, 1), 7]


@pytest.mark.parametrize("path", [r"C:\Users\me", r"D:\data\a.mp4", r"C:\temp\new.mp4"])
def test_a_windows_path_needs_single_quotes(load, path):
    with pytest.raises(DamenetError, match=r"line 3: .*single quotes"):
        load(f'output: "{path}"')
    assert load(f"output: '{path}'").output == (path,)


def test_false_means_off(load):
    keys = ("mavlink", "telemetry", "raw-output", "output", "preview")
    assert load("\n".join(f"{key}: false" for key in keys)) == StreamConfig(input="a.mp4")


def test_a_size_takes_the_names_that_export_does():
    for name, (height, width) in NAMED_SIZES_HW.items():
        assert StreamConfig(size=name).size == (width, height)
