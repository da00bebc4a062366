import platform

import cv2
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from damenet import Restorer
from damenet.bundle.manifest import load_manifest
from damenet.calibration.clips import degraded, played, swaying
from damenet.calibration.costs import graph_costs
from damenet.calibration.frames import pick_frames
from damenet.calibration.ranges import best_scale
from damenet.calibration.thresholds import fit_thresholds
from damenet.cli.main import main
from damenet.export.precision import convert_bundle
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import FACTORS, TASKS, task_mask
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.model import Model
from damenet.weights import SHIPPED_BUNDLE
from tests.export.graph_tools import graphs_of


@pytest.mark.slow
def test_q_dq_is_signed_symmetric_and_per_channel_on_weights(int8_bundle):
    graph = graphs_of(int8_bundle)["restorer"].graph
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    quantisers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    assert len(quantisers) > 10
    for node in quantisers:
        scale, zero = weights[node.input[1]], weights[node.input[2]]
        assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
        assert scale.shape == (weights[node.input[0]].shape[:1] if node.input[0] in weights else ())
    indices = {node.input[1] for node in graph.node if node.op_type == "Gather"}
    assert all(weights[name].dtype != np.int32 for name in weights.keys() - indices)


@pytest.mark.slow
def test_most_of_the_restorer_is_int8(int8_bundle):
    costs = graph_costs(graphs_of(int8_bundle)["restorer"], (736, 1280))
    assert costs.int8_multiply_adds / costs.multiply_adds >= 0.8


@pytest.mark.slow
def test_int8_stays_within_its_loss_budget(int8_bundle):
    figures = load_manifest(int8_bundle).calibration
    for network in ("", "video_", "cpu_", "cpu_video_"):
        assert figures[f"{network}mean_loss_db"] <= 0.3
        assert figures[f"{network}worst_task_loss_db"] <= 0.5
    assert figures["video_int8_share"] >= 0.75


@pytest.mark.parametrize(
    ("top", "factors"), [(255, ["artifact"]), (255, ["haze"]), (20, ["low_light", "noise"])]
)
@pytest.mark.slow
def test_a_ramp_keeps_its_colour_and_gains_no_bands(int8_bundle, top, factors):
    frame = (
        (np.linspace(0, top, 512)[None, :, None] + np.zeros((96, 1, 3))).round().astype(np.uint8)
    )
    exact, quantised = (
        model.restore(frame, model.perceive(frame), task_mask(factors), "photo").astype(float)
        for model in (Model(OnnxRuntimeBackend(int8_bundle, master)) for master in (True, False))
    )
    assert np.abs(exact.mean((0, 1)) - quantised.mean((0, 1))).max() <= 1
    steps = [np.abs(np.diff(each.mean((0, 2))[8:-8])).max() for each in (exact, quantised)]
    assert steps[1] <= steps[0] + 1


@pytest.mark.slow
def test_an_int8_bundle_exported_again_keeps_its_scales(int8_bundle, tmp_path):
    assert convert_bundle(int8_bundle, tmp_path, "int8") == load_manifest(int8_bundle)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs run the masters")
@pytest.mark.parametrize("backend", ["onnxruntime", "auto"])
@pytest.mark.parametrize("tier", ["video", "photo"])
def test_a_cpus_integer_kernels_keep_to_the_budget(int8_bundle, photo_folder, backend, tier):
    """In one small frame, a single flake that the tracker puts back or not is worth a dB."""
    photo = cv2.imread(str(photo_folder / "coffee.png"))
    flight = swaying(photo[200:328, 300:460], 24 if tier == "video" else 6)
    masters, losses_db = OnnxRuntimeBackend(int8_bundle, master=True), []
    with Restorer(int8_bundle, backend=backend) as restorer:
        assert restorer.precision == "fp32, photo and video in int8"
        for task in (("noise",), ("rain",), ("snow",), ("low_light", "noise")):
            exact, rounded = (
                [result.frame for result in played(each, tier, degraded(flight, task), task)][5:]
                for each in (masters, restorer.backend)
            )
            assert (exact[-1] != rounded[-1]).any()
            frames = zip(exact, rounded, flight[5:], strict=True)
            losses_db.append(np.mean([psnr(a, clean) - psnr(b, clean) for a, b, clean in frames]))
    assert np.mean(losses_db) <= 0.3 and max(losses_db) <= 0.5


@pytest.mark.slow
def test_fp16_keeps_the_cpus_integer_graphs_and_fp32_leaves_them_out(int8_bundle, tmp_path):
    half, full = (convert_bundle(int8_bundle, tmp_path / p, p) for p in ("fp16", "fp32"))
    assert (tmp_path / "fp16" / half.graphs["video"].integer.file).is_file()
    assert half.calibration and all(name.startswith("cpu_") for name in half.calibration)
    assert not full.calibration and Restorer(tmp_path / "fp32", "onnxruntime").precision == "fp32"


def test_footage_that_is_dark_throughout_still_covers_every_task(photo_folder, tmp_path):
    writer = cv2.VideoWriter(
        str(tmp_path / "night.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 8, (160, 128)
    )
    for shift in range(8):
        writer.write(cv2.imread(str(photo_folder / "coffee.png"))[shift : shift + 128, :160] // 6)
    writer.release()
    frames = pick_frames(tmp_path / "night.avi", Model(OnnxRuntimeBackend(SHIPPED_BUNDLE)))
    assert {sample.task for sample in frames.labelled} == set(TASKS)
    assert frames.labelled[0].clean.mean() > 2 * frames.natural[0].mean()


def test_the_scale_covers_an_even_spread_and_clips_a_long_tail():
    rng = np.random.default_rng(0)
    assert best_scale(rng.uniform(-2, 2, 100_000)) == pytest.approx(2 / 127, rel=0.01)
    tailed = rng.laplace(size=1_000_000)
    assert 8 < 127 * best_scale(tailed) < 11 < np.abs(tailed).max()  # theory puts it at 9.9


def test_a_threshold_moves_only_on_clear_evidence():
    masks = np.tile(np.arange(100)[:, None] < 50, 8).astype(float)
    scores = 0.05 + 0.9 * masks
    scores[:20, 0] = 0.37  # rain is often missed
    scores[:2, 1] = 0.37  # snow, twice
    start = dict.fromkeys(FACTORS, 0.5)
    assert fit_thresholds(scores, masks, start) == start | {"rain": 0.35}


def test_costs_match_a_count_by_hand():
    kernel = numpy_helper.from_array(np.zeros((8, 3, 3, 3), np.float32), "kernel")
    node = helper.make_node("Conv", ["x", "kernel"], ["y"], "only")
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, "height", "width"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    costs = graph_costs(
        helper.make_model(helper.make_graph([node], "", [x], [y], [kernel])), (12, 22)
    )
    assert (costs.multiply_adds, costs.layers) == (8 * 10 * 20 * 27, 1)
    assert costs.bytes_moved == 4 * (3 * 12 * 22 + 8 * 27 + 8 * 10 * 20)


@pytest.mark.slow
def test_parity_on_its_own_frames_passes_with_their_clipped_sky(int8_bundle):
    assert main(["parity", f"--model={int8_bundle}"]) == 0
