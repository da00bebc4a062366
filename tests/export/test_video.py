"""The graphs of the video tier, from a tiny random model with every part."""

import json
import shutil

import numpy as np
import pytest

from damenet import DamenetError
from damenet.bundle.manifest import load_manifest
from damenet.calibration import frames as calibration_frames
from damenet.calibration import ranges, video_harm
from damenet.calibration.clips import degraded, played, swaying
from damenet.calibration.costs import graph_costs
from damenet.calibration.harm import Masters
from damenet.core import motion
from damenet.core.photos import find_photos
from damenet.evaluation.parity import compare, compare_cpu
from damenet.export.bundle import export_checkpoint
from damenet.export.engines import build_engines
from damenet.export.precision import convert_bundle
from damenet.export.torch_backend import TorchBackend
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.reference import ReferenceBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.train.checkpoint import Checkpoint
from tests.export.graph_tools import assert_tensorrt_10_3_parses, graphs_of, true_fp16_backend
from tests.runtime.backends.conftest import bindings, gpu  # noqa: F401
from tests.runtime.fakes import scene
from tests.train.tiny import video_model

NOISE = ("noise",)


@pytest.fixture(scope="module")
def checkpoint():
    return Checkpoint(video_model())


@pytest.fixture(scope="module")
def masters(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    export_checkpoint(checkpoint, folder, (64, 64))
    return folder


@pytest.fixture(scope="module")
def halves(masters, tmp_path_factory):
    folder = tmp_path_factory.mktemp("video-fp16")
    convert_bundle(masters, folder, "fp16")
    return folder


@pytest.fixture
def built(masters, gpu, tmp_path):  # noqa: F811
    bundle = shutil.copytree(masters, tmp_path / "bundle")
    build_engines(bundle, (64, 64))
    return bundle


def clip(count, seed=0, size_hw=(64, 64)):
    return degraded(swaying(scene(seed, size_hw, high=250), count), NOISE)


def test_every_tier_gives_pytorchs_pictures(checkpoint, masters, photo_folder, monkeypatch):
    monkeypatch.setattr("damenet.evaluation.parity._FRAME_HW", (70, 90))
    reference, photos = ReferenceBackend(masters), find_photos(photo_folder)[2:3]
    rows = compare(reference, "PyTorch", TorchBackend(checkpoint, accelerated=True), "fp32", photos)
    rows += compare_cpu(reference, photos)
    assert {row.tier for row in rows if row.factor == "clip"} == {"tone", "video", "photo"}
    assert [row for row in rows if not row.passed] == []


def test_picture_graphs_take_no_condition_and_tensorrt_has_their_operators(halves):
    graphs = load_manifest(halves).graphs
    assert list(graphs["video"].inputs) == [
        *("planes", "earlier_output", "earlier_input"),
        "video_vectors",
    ]
    assert list(graphs["restorer"].inputs) == ["frame", "tone", "window", "restorer_vectors"]
    assert graph_costs(graphs_of(halves)["video"], (736, 1280)).layers <= 250
    assert_tensorrt_10_3_parses(halves)


def test_fp16_does_not_drift_over_300_frames(masters, halves):
    frames, backends = clip(300), (OnnxRuntimeBackend(masters), true_fp16_backend(halves))
    exact, rounded = (
        np.array([result.frame for result in played(backend, "video", frames, NOISE)], float)
        for backend in backends
    )
    early, late = (np.abs(exact[part] - rounded[part]).mean() for part in np.s_[12:60, 252:])
    assert 0 < late < min(1.5 * early, 0.2)
    assert np.abs((exact - rounded)[252:].mean((0, 1, 2))).max() < 0.1


def test_int8_is_calibrated_on_clips_and_does_not_drift(masters, photo_folder, monkeypatch):
    monkeypatch.setattr(calibration_frames, "FRAME_HW", (64, 64))
    monkeypatch.setattr(calibration_frames, "TASKS", (NOISE,))
    monkeypatch.setattr(calibration_frames, "_CLIP_TASKS", (NOISE, ("rain",)))
    trial = Masters(load_manifest(masters), graphs_of(masters))
    picked = calibration_frames.pick_frames(photo_folder, trial.exact())
    measured = ranges.measure_ranges(trial, picked)["video"]
    rounding = measured.for_tensorrt(measured.inner_layers)
    harm = video_harm.VideoHarm(trial, picked.clips, trial.graphs["perceiver"])
    assert measured.inner_layers and harm.loss(rounding).share_of(0.3) <= 1

    flight, flows, follow = clip(300), [], motion.follow

    def flown(model):
        return np.array([r.frame for r in played(model.backend, "video", flight, NOISE)], float)

    # Both take one flow: on flat, noisy ground one level's change gives another that is as good.
    monkeypatch.setattr(motion, "follow", lambda *pair: flows.append(follow(*pair)) or flows[-1])
    exact = flown(trial.exact())
    monkeypatch.setattr(motion, "follow", lambda *_: flows.pop(0))
    rounded = flown(trial.replacing("video", rounding))
    early, late = (np.abs(exact[part] - rounded[part]).mean() for part in np.s_[12:60, 252:])
    assert 0 < late < 1.25 * early


def damage(manifest, path, value):
    *parents, last = path.split(".")
    for key in parents:
        manifest = manifest[key]
    if value is None:
        del manifest[last]
    else:
        manifest[last] = value


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("graphs.condition", None, "no graph gives"),
        ("device_graphs.motion", None, "come together"),
        ("curve", None, "come together"),
        ("curve", "power", "not a power curve"),
        ("device_graphs.tone.inputs", {}, "must list"),
        ("graphs.video.inputs.video_vectors.shape", [1, 3], "no graph gives"),
        ("graphs.video.inputs.planes.shape", [1, 6, "depth", 9], "planes.shape"),
        ("graphs.video.inputs.planes.role", "weather", "planes.role"),
        ("views.crop_size", 48, "do not fit the crops"),
        ("format_version", [3], "has format"),
        ("graphs.video.inputs.planes.dtype", "float32", "manifest says float32"),
        ("graphs.video.outputs.health", None, "does not list it"),
        ("graphs.perceiver.outputs.scores.shape", [1, 9], r"float32 \[1, 8\] scores"),
    ],
)
def test_a_manifest_that_is_damaged_or_disagrees_gets_one_line(built, path, value, cause):
    manifest = json.loads((built / "manifest.json").read_text())
    damage(manifest, path, value)
    (built / "manifest.json").write_text(json.dumps(manifest))
    for opening in (OnnxRuntimeBackend, TensorRTBackend, lambda b: convert_bundle(b, b, "fp16")):
        with pytest.raises(DamenetError, match=rf"\A.*{cause}.*\Z"):
            opening(built)
