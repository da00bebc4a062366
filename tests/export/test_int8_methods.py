"""Equalising, rounding and the CPU's integer graphs, on a small network with uneven channels."""

import numpy as np
import onnx
import onnx.parser
import pytest

from damenet.calibration.editing import constant, with_plain_shuffles
from damenet.calibration.integer import integer_graph
from damenet.calibration.ranges import Ranges
from damenet.calibration.weights import Patches, rounded
from damenet.export.tuning import tuned
from damenet.runtime.backends.jetson import import_onnxruntime

TEXT = """<ir_version: 9, opset_import: ["" : 19]>
    net (float[1,3,16,16] planes, float[1,8,1,1] video_vectors) => (float[1,5,16,16] output) {
        a = Conv <pads = [1, 1, 1, 1]> (planes, stem, stem_bias)
        fine = Relu (a)
        b = Conv <strides = [2, 2]> (fine, down)
        c = Relu (b)
        dead = Conv (c, never, never_bias)
        nothing = Relu (dead)
        level = Conv (nothing, same, same_bias)
        d = Add (c, level)
        e = Conv (d, up)
        f = DepthToSpace <blocksize = 2, mode = "CRD"> (e)
        skip = Mul (fine, video_vectors)
        g = Add (f, skip)
        h = Relu (g)
        i = Conv <pads = [1, 1, 1, 1]> (h, head)
        output = Sigmoid (i)
    }"""
SHAPES = {
    "stem": (8, 3, 3, 3),
    "down": (8, 8, 2, 2),
    "never": (8, 8, 1, 1),
    "same": (8, 8, 1, 1),
    "up": (32, 8, 1, 1),
    "head": (5, 8, 3, 3),
    **dict.fromkeys(["stem_bias", "same_bias", "never_bias"], (8,)),
}


def feeds(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        planes, gains = rng.normal(size=(1, 3, 16, 16)), rng.uniform(0.5, 1.5, (1, 8, 1, 1))
        yield {"planes": np.float32(planes), "video_vectors": np.float32(gains)}


def outputs(model, seed=1):
    session = import_onnxruntime().InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds(seed)]


def measured(model):
    ranges = Ranges(model)
    for each in outputs(ranges.exposed, seed=0):
        ranges.observe(each)
    return ranges


def error(model, exact):
    pairs = zip(outputs(model), outputs(exact), strict=True)
    return np.sqrt(np.mean([(a["output"] - b["output"]) ** 2 for a, b in pairs]))


@pytest.fixture(scope="module")
def exact():
    model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.2, shape) for name, shape in SHAPES.items()}
    sizes = np.geomspace(0.2, 5, 8)[:, None, None]
    weights["stem"] *= sizes[:, None]
    weights["up"] *= np.repeat(sizes, 4, 0)[:, None]
    weights["down"] /= sizes
    weights["head"] /= sizes
    weights["never_bias"] -= 99
    for name, values in weights.items():
        constant(model, name, np.float32(values))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


@pytest.fixture(scope="module")
def even(exact):
    return measured(measured(exact).equalised())


def test_a_shuffle_that_export_spelt_out_becomes_one_layer_again(exact):
    plain = with_plain_shuffles(tuned(exact))
    assert len(tuned(exact).graph.node) > len(plain.graph.node) == len(exact.graph.node)
    assert error(plain, exact) == 0


def test_equalising_changes_no_output_and_adds_only_the_skip_gains_own_scale(exact, even):
    assert error(even.model, exact) < 1e-6
    assert len(even.model.graph.node) == len(exact.graph.node) + 1
    assert "/a/Conv" not in even.inner_layers and "/i/Conv" in even.inner_layers


def test_even_channels_lose_less_to_int8(exact, even):
    uneven = measured(exact)
    before, after = (error(each.for_tensorrt(each.inner_layers), exact) for each in (uneven, even))
    assert 0 < after < before / 2


def test_rounding_errors_cancel_on_inputs_that_are_alike():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-99, 99, (4000, 1)) + rng.normal(size=(4000, 72))
    kernel, patches = np.float32(rng.normal(size=(8, 8, 3, 3))), Patches(72)
    patches.add(inputs)
    whole, steps, bias = rounded(kernel, patches, 64)
    assert np.abs(whole).max() <= 64 and (whole == whole.round()).all()
    flat = kernel.reshape(8, -1)
    ours = inputs @ (whole.reshape(8, -1) * steps[:, None] - flat).T + bias
    nearest = inputs @ ((flat / steps[:, None]).round() * steps[:, None] - flat).T
    assert ours.std() < nearest.std() / 4 and np.abs(ours.mean(0)).max() < 1e-3


@pytest.mark.parametrize("layers", [np.s_[:], np.s_[:1], np.s_[1:2], np.s_[2:]])
def test_any_inner_layers_run_in_integer_kernels_and_cannot_overflow(exact, even, layers, tmp_path):
    chosen = even.inner_layers[layers]
    model = integer_graph(even, chosen)
    onnx.checker.check_model(model, full_check=True)
    assert 0 < error(model, exact) < 0.01
    for weight in map(onnx.numpy_helper.to_array, model.graph.initializer):
        assert weight.dtype != np.int8 or 2 * 255 * int(np.abs(weight).max()) < 2**15

    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert fused.count("QLinearConv") == len(chosen)
