"""Write explicit Q/DQ as TensorRT wants it.

Signed INT8 with zero point 0; one scale for each activation and one for each output channel of a
weight; biases and outputs stay floats, which lets TensorRT fuse what follows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from damenet.calibration.editing import constant, with_nodes
from damenet.calibration.equalising import weights_of
from damenet.calibration.weights import Rounded
from damenet.core.frames import Floats

LEVELS = 127


class Int8Layer(NamedTuple):
    """How to quantise one convolution."""

    input_scale: float
    weights: Rounded


def insert_qdq(source: onnx.ModelProto, layers: Mapping[str, Int8Layer]) -> onnx.ModelProto:
    """A copy of an FP32 or FP16 model, with the convolutions of these names in INT8."""
    model = with_nodes(source, source.graph.node)
    weights, nodes = weights_of(model), []

    def through_int8(tensor: str, name: str, scale: Floats) -> str:
        zero = constant(model, f"{name}.zero", np.zeros(scale.shape, np.int8))
        parameters = [constant(model, f"{name}.scale", scale), zero]
        for op, source_name, target in (
            ("QuantizeLinear", tensor, f"{name}.int8"),
            ("DequantizeLinear", f"{name}.int8", name),
        ):
            nodes.append(helper.make_node(op, [source_name, *parameters], [target], target, axis=0))
        return name

    for node in model.graph.node:
        if (layer := layers.get(node.name)) is not None:
            floats, (whole, steps, added) = weights[node.input[1]].dtype, layer.weights
            kernel = (whole * steps[:, None, None, None]).astype(floats)
            scale = np.array(layer.input_scale, floats)
            bias = added + sum(weights[name] for name in node.input[2:])
            node.input[:] = [
                through_int8(node.input[0], f"{node.name}.input", scale),
                through_int8(
                    constant(model, f"{node.name}.rounded", kernel),
                    f"{node.name}.weight",
                    steps.astype(floats),
                ),
                constant(model, f"{node.name}.bias", bias.astype(floats)),
            ]
        nodes.append(node)
    return with_nodes(model, nodes)
