"""Files as each released format stored them. The archives are never regenerated.

Each holds a tiny model: a stopped run, a finished run, its bundle, and a picture (part of
scikit-image's CC0 cat) with what that bundle made of it, in files named after the mask.

The run of format 1 stopped between its two stages. Format 2 has the haze map and the frame filter,
and its run stopped halfway through the third of its four stages, the filter's. It also holds a clip
of 12 frames at 5 fps, one above the other, in which noise sets in.

Format 3 has every part, and configs of version 2. Its run stopped halfway through the video stage.
Its clip of 6 frames was restored with haze, blur and noise switched on, and the rest off.
"""

import json

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.bundle.manifest import BUNDLE_VERSION, describe_file, load_manifest, stored_manifest
from damenet.cli.main import main
from damenet.configs.training import load_config
from damenet.core.curve import TOP
from damenet.export.bundle import export_checkpoint
from damenet.export.precision import convert_bundle
from damenet.export.torch_backend import TorchBackend
from damenet.mdur.tasks import task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.capture import Capture
from damenet.runtime.model import Model
from damenet.train.checkpoint import load_checkpoint
from damenet.train.state import RunState
from damenet.weights import SHIPPED_BUNDLE, SHIPPED_CHECKPOINT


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


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_a_bundle_streams_as_it_did_on_either_path(format_3, backend):
    """Motion is found in another way now, so the clip is close and not the same."""
    frames = np.split(cv2.imread(str(format_3 / "clip.png")), 6)
    with Restorer(format_3 / "bundle", backend) as restorer:
        on = ("haze", "blur", "noise")
        restorer.factors = {factor: "on" if factor in on else "off" for factor in restorer.factors}
        restored = np.vstack([result.frame for result in restorer.stream(frames)])
    assert cv2.PSNR(restored, cv2.imread(str(format_3 / "clip-restored.png"))) > 40


def test_a_bundle_is_untouched_by_loading_and_exports_in_the_current_format(stored):
    before = {path: path.read_bytes() for path in (stored / "bundle").iterdir()}
    model_id = load_manifest(stored / "bundle").model_id
    convert_bundle(stored / "bundle", stored / "half", "fp16")
    written = stored_manifest(stored / "half")
    assert (written.format_version, written.model_id) == (BUNDLE_VERSION, model_id)
    assert ("motion" in written.device_graphs) == ("video" in written.graphs)
    for graphs in written.all_graphs.values():
        assert {describe_file(stored / "half" / file.file) for file in graphs.files} == graphs.files
    assert largest_change(stored / "half", stored) <= 2
    assert {path: path.read_bytes() for path in (stored / "bundle").iterdir()} == before


def paling_colours(x, grey, lit, gain):
    """How 0.1.0 kept a lifted pixel from clipping. It is now lifted less, and keeps its hue."""
    highest = x.amax(1, keepdim=True)
    room = (highest.clamp(min=255 * TOP) - lit).clamp(min=0)
    return lit, gain.minimum((room + 1) / (highest - grey + 1))


def test_a_checkpoint_exports_to_the_model_that_it_was(stored, monkeypatch):
    monkeypatch.setattr("damenet.export.table._within_top", paling_colours)
    checkpoint = load_checkpoint(stored / "finished")
    manifest = export_checkpoint(checkpoint, stored / "again", (720, 1280))
    assert manifest.model_id == TorchBackend(checkpoint).manifest.model_id
    assert largest_change(stored / "again", stored, "photo") <= 1


def test_the_shipped_bundle_has_its_checkpoints_model_id():
    in_pytorch = TorchBackend(load_checkpoint(SHIPPED_CHECKPOINT))
    assert load_manifest(SHIPPED_BUNDLE).model_id == in_pytorch.manifest.model_id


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


def test_a_run_resumes_inside_the_video_stage(format_3, photo_folder):
    before = RunState.load(format_3 / "run").checkpoint.model.state_dict()
    assert resumed(format_3 / "run", photo_folder)[-2:] == [
        ("restorer", "video", 4),
        ("restorer", None, 3),
    ]
    after = load_checkpoint(format_3 / "run").model.state_dict()
    changed = {name.split(".")[0] for name in after if not after[name].equal(before[name])}
    assert changed == {"video", "restorer"}
