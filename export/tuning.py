"""Exact rewrites of a traced graph that spare ONNX Runtime its slowest full-size passes."""

import numpy as np
import onnx
from onnx import NodeProto, helper

from damenet.calibration.editing import constant, with_nodes


def tuned(source: onnx.ModelProto) -> onnx.ModelProto:
    if all(node.op_type != "DepthToSpace" for node in source.graph.node):
        return source
    model = onnx.shape_inference.infer_shapes(source)
    shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.value_info}
    nodes = []
    for node in model.graph.node:
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "DepthToSpace" and settings == {"blocksize": 2, "mode": b"CRD"}:
            nodes += _shuffled(model, node, shapes[node.input[0]][1].dim_value // 4)
        else:
            nodes.append(node)
    return with_nodes(model, nodes)


def _shuffled(model: onnx.ModelProto, node: NodeProto, channels: int) -> list[NodeProto]:
    """A pixel shuffle as two moves of one axis each, for which ONNX Runtime has quick kernels."""
    steps: list[tuple[str, list[int]]] = [
        ("Reshape", [2 * channels, 2, 0, 0]),
        ("Transpose", [0, 2, 3, 1]),  # (2C, H, W, 2)
        ("Unsqueeze", [0]),
        ("Reshape", [channels, 2, 0, -1]),
        ("Transpose", [0, 2, 1, 3]),  # (C, H, 2, 2W)
        ("Reshape", [1, channels, -1, 0]),
    ]
    nodes, tensor = [], node.input[0]
    for index, (operator, values) in enumerate(steps):
        name = f"{node.name}.{index}"
        output = node.output[0] if index == len(steps) - 1 else name
        if operator == "Transpose":
            nodes.append(helper.make_node(operator, [tensor], [output], name, perm=values))
        else:
            sides = constant(model, f"{name}.sides", np.array(values, np.int64))
            nodes.append(helper.make_node(operator, [tensor, sides], [output], name))
        tensor = output
    return nodes
