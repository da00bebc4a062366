"""Files as each released format stored them. The archives are never regenerated.

`format-1.tar.xz` holds a tiny model: a run stopped between its stages, a finished run, its bundle,
and a picture (part of scikit-image's CC0 cat) with what that bundle made of it.
"""

import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from damenet.configs.training import load_config
from damenet.export.bundle import export_checkpoint
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.model import Model
from damenet.train.checkpoint import load_checkpoint

from damenet.cli.main import main
from damenet.mdur.tasks import task_mask


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parent / "format-1.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def largest_change(bundle, stored):
    model, frame = Model(OnnxRuntimeBackend(bundle)), cv2.imread(str(stored / "input.png"))
    restored = model.restore(frame, model.perceive(frame), task_mask(["haze", "noise"]))
    return np.abs(restored.astype(int) - cv2.imread(str(stored / "haze+noise.png"))).max()


def test_a_bundle_gives_the_picture_that_it_gave(stored):
    assert largest_change(stored / "bundle", stored) <= 1


def test_a_checkpoint_exports_to_the_model_that_it_was(stored):
    export_checkpoint(load_checkpoint(stored / "finished"), stored / "again", (720, 1280))
    assert largest_change(stored / "again", stored) <= 1


def test_a_config_describes_the_model_that_it_did(stored):
    config = load_config(stored / "finished" / "config.yaml")
    assert config == load_checkpoint(stored / "finished").model.config


@pytest.mark.parametrize("name", ["run", "finished"])
def test_a_run_resumes_at_the_stage_where_it_stopped(stored, photo_folder, name):
    run = stored / name
    flags = [f"--config={run / 'config.yaml'}", f"--input={photo_folder}", f"--output={run}"]
    assert main(["train", *flags]) == 0
    steps = [(record.network, record.steps) for record in load_checkpoint(run).history]
    assert steps == [("perceiver", 2), ("restorer", 3)]
