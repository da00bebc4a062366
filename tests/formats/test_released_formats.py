"""Files as each released format stored them. The archives are never regenerated.

Each holds a tiny model: a stopped run, a finished run, its bundle, and a picture (part of
scikit-image's CC0 cat) with what that bundle made of it, in files named after the mask.

The run of format 1 stopped between its two stages. Format 2 has the haze map and the frame filter,
and its run stopped halfway through the third of its four stages, the filter's. It also holds a clip
of 12 frames at 5 fps, one above the other, in which noise sets in.
"""

import json

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.cli.main import main
from damenet.configs.training import load_config
from damenet.export.bundle import export_checkpoint
from damenet.export.precision import convert_bundle
from damenet.mdur.tasks import task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.capture import Capture
from damenet.runtime.model import Model
from damenet.train.checkpoint import load_checkpoint
from damenet.train.state import RunState


def largest_change(bundle, stored, *tier):
    model, frame = Model(OnnxRuntimeBackend(bundle)), cv2.imread(str(stored / "input.png"))
    changes = []
    for path in stored.glob("*.png"):
        if not path.stem.startswith(("input", "clip")):
            mask = task_mask(path.stem.split("+"))
            restored = model.restore(frame, model.perceive(frame), mask, *tier)
            changes.append(np.abs(restored.astype(int) - cv2.imread(str(path))).max())
    return max(changes)


def resumed(run, photo_folder):
    flags = [f"--config={run / 'config.yaml'}", f"--input={photo_folder}", f"--output={run}"]
    assert main(["train", *flags]) == 0
    return [(record.network, record.part, record.steps) for record in load_checkpoint(run).history]


def test_a_bundle_gives_the_pictures_that_it_gave(stored):
    assert largest_change(stored / "bundle", stored) <= 1


def test_a_bundle_gives_the_clip_that_it_gave_through_a_change_of_mask(format_2):
    frames = np.split(cv2.imread(str(format_2 / "clip.png")), 12)
    with Restorer(format_2 / "bundle") as restorer:
        results = list(restorer.stream(Capture(f, i, i / 5) for i, f in enumerate(frames)))
    active = json.loads((format_2 / "clip-active.json").read_text())
    assert [list(result.active) for result in results] == active
    restored = np.vstack([result.frame for result in results]).astype(int)
    assert np.abs(restored - cv2.imread(str(format_2 / "clip-restored.png"))).max() <= 1


def test_a_bundle_is_described_as_it_loads_and_stays_in_its_format(stored):
    manifest = convert_bundle(stored / "bundle", stored / "half", "fp16")
    frame = manifest.graphs["restorer"].inputs["frame"]
    assert (frame.shape_at((64, 96)), frame.dtype, frame.role) == (
        (1, 64, 96, 3),
        "uint8",
        "picture",
    )
    assert manifest.curve == "power"
    written = json.loads((stored / "half" / "manifest.json").read_text())
    assert written["format_version"] == 2 and "curve" not in written
    assert written["graphs"]["restorer"].keys() == {"graph", "master"}
    assert largest_change(stored / "half", stored) <= 2


def test_a_checkpoint_exports_to_the_model_that_it_was(stored):
    export_checkpoint(load_checkpoint(stored / "finished"), stored / "again", (720, 1280))
    assert largest_change(stored / "again", stored, "photo") <= 1


def test_a_config_describes_the_model_that_it_did(stored):
    config = load_config(stored / "finished" / "config.yaml")
    assert config == load_checkpoint(stored / "finished").model.config


@pytest.mark.parametrize("name", ["run", "finished"])
def test_a_run_resumes_at_the_stage_where_it_stopped(format_1, photo_folder, name):
    assert resumed(format_1 / name, photo_folder) == [("perceiver", None, 2), ("restorer", None, 3)]


def test_a_run_resumes_inside_the_filter_stage_and_repeats_no_earlier_one(format_2, photo_folder):
    before = RunState.load(format_2 / "run").checkpoint.model.state_dict()
    assert resumed(format_2 / "run", photo_folder) == [
        ("perceiver", None, 2),
        ("restorer", "tone", 2),
        ("restorer", "filter", 4),
        ("restorer", None, 3),
    ]
    after = load_checkpoint(format_2 / "run").model.state_dict()
    changed = {
        ".".join(name.split(".")[:2]) for name in after if not after[name].equal(before[name])
    }
    assert changed == {"restorer.filter", "restorer.tokens", "restorer.backbone"}
