"""Move all that does not depend on a pixel out of the picture graphs, into one condition graph.

The networks are traced whole, so they need not know where this cut lies. What crosses it is packed
into one tensor for each picture graph, which is then one copy to the GPU in place of dozens.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx
import onnx.compose
from onnx import TensorProto, helper

from damenet.bundle.manifest import CONDITION_INPUTS, Network
from damenet.bundle.tensors import VECTORS
from damenet.calibration.editing import computed_from, constant, with_nodes

Models = dict[Network, onnx.ModelProto]


def split_condition(whole: Mapping[Network, onnx.ModelProto]) -> Models:
    """`whole` may have a `condition` already, which is then added to."""
    graphs: Models = {}
    parts: Models = {}
    for network, model in whole.items():
        if network == "condition":
            parts[network] = model
        elif network == "perceiver" or CONDITION_INPUTS.isdisjoint(
            i.name for i in model.graph.input
        ):
            graphs[network] = model
        else:
            vectors = network.removesuffix("_motion") + VECTORS  # both sharpen by one filter
            part, graphs[network] = _split(model, vectors)
            assert parts.setdefault(vectors, part).graph.output == part.graph.output
    return {"perceiver": graphs.pop("perceiver"), "condition": _joined([*parts.values()]), **graphs}


def _split(source: onnx.ModelProto, name: str) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    model = onnx.shape_inference.infer_shapes(source, data_prop=True)
    graph = model.graph
    given = {value.name for value in graph.input}
    of_picture = computed_from(model, given - CONDITION_INPUTS)
    of_condition = computed_from(model, given & CONDITION_INPUTS) - of_picture
    late = [node for node in graph.node if of_condition.isdisjoint(node.output)]
    early = [node for node in graph.node if of_picture.isdisjoint(node.output)]
    cut = list(dict.fromkeys(each for node in late for each in node.input if each in of_condition))

    kinds = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info)}
    assert all(kinds[each].elem_type == TensorProto.FLOAT for each in cut)
    shapes = [[side.dim_value for side in kinds[each].shape.dim] for each in cut]
    sizes = [math.prod(shape) for shape in shapes]
    rows = [f"{each}.row" for each in cut]
    row = constant(model, f"{name}.row", np.array([1, -1]))
    pack = [helper.make_node("Reshape", [a, row], [b], b) for a, b in zip(cut, rows, strict=True)]
    pack.append(helper.make_node("Concat", rows, [name], name, axis=1))
    lengths = constant(model, f"{name}.sizes", np.array(sizes))
    unpack = [helper.make_node("Split", [name, lengths], rows, name, axis=1)]
    for each, flat, shape in zip(cut, rows, shapes, strict=True):
        sides = constant(model, f"{each}.shape", np.array(shape))
        unpack.append(helper.make_node("Reshape", [flat, sides], [each], flat))

    vectors = helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, sum(sizes)])
    conditions = [value for value in graph.input if value.name in CONDITION_INPUTS]
    pictures = [value for value in graph.input if value.name not in CONDITION_INPUTS]
    return (
        with_nodes(model, early + pack, conditions, [vectors]),
        with_nodes(model, unpack + late, [*pictures, vectors]),
    )


def _joined(parts: list[onnx.ModelProto]) -> onnx.ModelProto:
    """Side by side, sharing their inputs."""
    inputs: dict[str, onnx.ValueInfoProto] = {}
    outputs: list[onnx.ValueInfoProto] = []
    nodes: list[onnx.NodeProto] = []
    joined = with_nodes(parts[0], [])
    for index, part in enumerate(parts):
        graph = onnx.compose.add_prefix_graph(
            part.graph, f"{index}:", rename_inputs=False, rename_outputs=False
        )
        inputs |= {value.name: value for value in graph.input}
        outputs += graph.output
        nodes += graph.node
        joined.graph.initializer.extend(graph.initializer)
    return with_nodes(joined, nodes, list(inputs.values()), outputs)
