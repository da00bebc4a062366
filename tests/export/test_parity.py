"""Each hop against PyTorch, on the shipped weights."""

import shutil

import numpy as np
import onnx
import pytest
import torch

from damenet.bundle.manifest import load_manifest
from damenet.calibration.costs import graph_costs
from damenet.calibration.editing import needed_for
from damenet.calibration.trial import TrialBackend
from damenet.core.photos import find_photos
from damenet.evaluation.parity import compare
from damenet.export.bundle import export_checkpoint
from damenet.export.engines import build_engines
from damenet.export.torch_backend import TorchBackend
from damenet.mdur.tasks import FACTORS, task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.reference import ReferenceBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.runtime.model import Model
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.train.models.tensors import from_frames
from damenet.train.models.tokens import Condition
from damenet.weights import SHIPPED_BUNDLE, SHIPPED_CHECKPOINT
from tests.export.graph_tools import assert_tensorrt_10_3_parses, graphs_of, true_fp16_backend
from tests.train.tiny import PAPER_FORM, tiny_model


@pytest.fixture(scope="module")
def pytorch():
    return TorchBackend(load_checkpoint(SHIPPED_CHECKPOINT), accelerated=True)


@pytest.fixture
def photos(photo_folder, monkeypatch):
    monkeypatch.setattr("damenet.evaluation.parity._FRAME_HW", (150, 210))
    return find_photos(photo_folder)[2:]


@pytest.mark.parametrize("size_hw", [(64, 64), (96, 224), (288, 160)])
def test_fp32_onnx_is_within_1e_3_of_pytorch_before_rounding(size_hw, photos):
    graphs = graphs_of(SHIPPED_BUNDLE)
    makers = {name: node for node in graphs["restorer"].graph.node for name in node.output}
    before_cast = makers["restored"].input[0]
    graphs["restorer"].graph.output.append(onnx.ValueInfoProto(name=before_cast))
    backend = TrialBackend(load_manifest(SHIPPED_BUNDLE), graphs)
    frame = photos[0].read()[: size_hw[0], : size_hw[1]]
    mask = task_mask(["haze", "rain", "noise"])
    model = Model(backend)
    feed = {**model.condition(model.perceive(frame), mask, "photo").tensors}
    feed |= {"frame": frame[None].copy(), "window": np.float32([[0, 0, 1, 1]])}
    exported = (backend.run("restorer", feed)[before_cast] - 0.5) / 255

    given = {name: torch.tensor(value) for name, value in feed.items()}
    with torch.no_grad():
        expected = (
            load_checkpoint(SHIPPED_CHECKPOINT)
            .model.restorer(
                from_frames(given["frame"]),
                Condition(
                    given["mask"], given["scores"], given["embedding"], given.get("spectrum")
                ),
                from_frames(given["thumbnail"]),
                given["window"],
            )
            .restored
        )
    expected = expected.clamp(-0.5 / 255, 254.5 / 255).permute(0, 2, 3, 1)
    assert np.abs(exported - expected.numpy()).max() < 1e-3


def test_fp32_and_fp16_give_pytorchs_pictures_and_masks(pytorch, fp16_bundle, photos):
    rows = compare(pytorch, "fp32", ReferenceBackend(SHIPPED_BUNDLE), "fp32", photos)
    rows += compare(pytorch, "fp16", true_fp16_backend(fp16_bundle), "fp16", photos)
    assert {row.factor for row in rows} == {"clean", "clip", "4:2:0 clip", "own state", *FACTORS}
    assert all(row.passed and row.same_masks == row.frames for row in rows)
    assert min(row.psnr_db for row in rows if row.factor != "own state") >= 50
    # The other tiers round to planes on the way, which the curve or BGR then stretches.
    once_rounded = [row for row in rows if row.hop == "fp32" and row.tier == "photo"]
    assert max(row.largest_error_levels for row in once_rounded) <= 1
    assert min(row.psnr_db for row in rows if row.hop == "fp16") < 75  # it really was rounded


def test_parity_notices_a_device_that_loses_its_state(photos):
    class Forgetful(ReferenceBackend):
        def run_chain(self, chain, inputs, state):
            outputs, _ = super().run_chain(chain, inputs, state)
            return outputs, state

    reference, forgetful = ReferenceBackend(SHIPPED_BUNDLE), Forgetful(SHIPPED_BUNDLE)
    rows = compare(reference, "forgetful", forgetful, "fp32", photos[:1])
    assert [row.factor for row in rows if not row.passed] == ["own state"]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="running an engine needs an NVIDIA GPU")
def test_real_engines_give_pytorchs_pictures_and_masks(pytorch, any_bundle, photos, tmp_path):
    pytest.importorskip("tensorrt")
    bundle = shutil.copytree(any_bundle, tmp_path / "bundle")
    build_engines(bundle, (160, 224))
    precision = "int8" if load_manifest(bundle).precision == "int8" else "fp16"
    with TensorRTBackend(bundle) as engines:
        assert all(row.passed for row in compare(pytorch, "engine", engines, precision, photos))


def test_sampling_and_health_are_fp32_in_every_precision(any_bundle):
    half = onnx.TensorProto.FLOAT16
    for files in load_manifest(any_bundle).all_graphs.values():
        model = onnx.shape_inference.infer_shapes(onnx.load(any_bundle / files.graph.file))
        halves = {v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == half}
        assert not (halves and any(node.op_type == "GridSample" for node in model.graph.node))
        own = needed_for(model, ["health"]) - needed_for(model, files.outputs.keys() - {"health"})
        means = [n for n in model.graph.node if n.op_type == "ReduceMean" and n.output[0] in own]
        assert bool(means) == ("health" in files.outputs)
        assert halves.isdisjoint(mean.input[0] for mean in means)


def test_every_operator_is_one_that_tensorrt_10_3_has(any_bundle):
    assert_tensorrt_10_3_parses(any_bundle)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_builds_engines_of_every_graph(precision, request, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    bundle = shutil.copytree(request.getfixturevalue(f"{precision}_bundle"), tmp_path / "bundle")
    records = build_engines(bundle, (720, 1280))
    assert [(r.network, r.precision) for r in records] == [
        (n, precision) for n in load_manifest(bundle).all_graphs
    ]
    assert all((bundle / record.file).stat().st_size > 1000 for record in records)


@pytest.mark.parametrize(
    "size_hw", [(128, 192), pytest.param((1080, 1920), marks=pytest.mark.slow)]
)
def test_fp16_stays_far_from_overflow_on_white_black_and_checkerboard(fp16_bundle, size_hw):
    peaks = []

    def observe(network, outputs):
        peaks.extend(value.item() for name, value in outputs.items() if name.endswith(".peak"))

    model = Model(true_fp16_backend(fp16_bundle, observe))
    board = np.indices(size_hw).sum(0) % 2 * 255
    for plane, factors in (
        (board * 0 + 255, FACTORS),
        (board * 0, ["low_light"]),
        (board, FACTORS),
    ):
        frame = np.dstack([plane] * 3).astype(np.uint8)
        model.restore(frame, model.perceive(frame), task_mask(factors), "photo")
    assert len(peaks) > 1000
    assert np.max(peaks) < 65504 / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [PAPER_FORM, ["ablations=[soft_mask, no_dual_branch, shared_moe, no_dc_correction, no_gate]"]],
    ids=["matrix products", "ablated"],
)
def test_other_forms_of_the_model_export_faithfully(overrides, photos, tmp_path):
    checkpoint = Checkpoint(tiny_model(*overrides))
    manifest = export_checkpoint(checkpoint, tmp_path, (90, 130))
    assert manifest.size.fixed_hw == ((92, 132) if overrides is PAPER_FORM else None)
    assert_tensorrt_10_3_parses(tmp_path)
    rows = compare(OnnxRuntimeBackend(tmp_path), "", TorchBackend(checkpoint), "fp32", photos[:1])
    assert all(row.passed and row.largest_error_levels <= 1 for row in rows)


def test_the_shipped_model_keeps_to_its_budgets():
    manifest = load_manifest(SHIPPED_BUNDLE)
    size_hw = manifest.size.padded((720, 1280))
    costs = {name: graph_costs(graph, size_hw) for name, graph in graphs_of(SHIPPED_BUNDLE).items()}
    assert 1000 < costs["restorer"].multiply_adds / (720 * 1280) <= 12_000
    if "video" in costs:
        assert costs["video"].multiply_adds / (720 * 1280) <= 4000
        assert costs["video"].layers <= 250
    assert 1e7 < costs["perceiver"].multiply_adds <= 1.5e9
    assert (
        sum(path.stat().st_size for path in [SHIPPED_CHECKPOINT, *SHIPPED_BUNDLE.iterdir()]) < 20e6
    )
