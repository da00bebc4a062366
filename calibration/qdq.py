"""Write explicit Q/DQ as TensorRT wants it.

Signed INT8 with zero point 0; one scale for each activation and one for each output channel of a
weight; biases and outputs stay floats, which lets TensorRT fuse what follows.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from damenet.calibration.editing import with_nodes
from damenet.core.frames import Floats

LEVELS = 127
_SMALLEST_SCALE = float(np.finfo(np.float16).tiny)


@dataclass(frozen=True)
class Int8Layer:
    """How to quantise one convolution."""

    input_scale: float
    input_means: Floats
    """The mean of each input channel. With them, the bias takes up the weights' rounding error."""


Layers = dict[str, Int8Layer]
"""The convolutions to run in INT8, by node name."""


def insert_qdq(source: onnx.ModelProto, layers: Layers) -> onnx.ModelProto:
    """A copy of an FP32 or FP16 model, with these layers in INT8."""
    model = with_nodes(source, source.graph.node)
    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    nodes = []

    def constant(name: str, values: Floats) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def through_int8(tensor: str, name: str, scale: Floats) -> str:
        zero = constant(f"{name}.zero", np.zeros(scale.shape, np.int8))
        parameters = [constant(f"{name}.scale", scale), zero]
        for op, source_name, target in (
            ("QuantizeLinear", tensor, f"{name}.int8"),
            ("DequantizeLinear", f"{name}.int8", name),
        ):
            nodes.append(helper.make_node(op, [source_name, *parameters], [target], target, axis=0))
        return name

    for node in graph.node:
        if (layer := layers.get(node.name)) is not None:
            kernel = numpy_helper.to_array(weights[node.input[1]])
            steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / LEVELS, _SMALLEST_SCALE).astype(
                kernel.dtype
            )
            scale = np.array(max(layer.input_scale, _SMALLEST_SCALE), kernel.dtype)
            node.input[0] = through_int8(node.input[0], f"{node.name}.input", scale)
            node.input[1] = through_int8(node.input[1], f"{node.name}.weight", steps)
            if len(node.input) > 2 and kernel.shape[1] == len(layer.input_means):
                bias = numpy_helper.to_array(weights[node.input[2]])
                drift = _rounding_error(kernel, steps).sum((2, 3)) @ layer.input_means
                node.input[2] = constant(f"{node.name}.bias", (bias - drift).astype(bias.dtype))
        nodes.append(node)
    return with_nodes(model, nodes)


def _rounding_error(kernel: Floats, steps: Floats) -> Floats:
    step = steps.astype(np.float32)[:, None, None, None]
    return np.round(kernel / step) * step - kernel
