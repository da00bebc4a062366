"""Count a graph's multiply-adds, layers and memory traffic at one frame size."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from damenet.bundle.tensors import side_at
from damenet.calibration.editing import with_nodes

_VIEWS = {"Constant", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze"}
_QDQ = {"QuantizeLinear", "DequantizeLinear"}
_MOST_SIDES = 8  # a larger tensor is no shape


@dataclass(frozen=True)
class GraphCosts:
    by_layer: dict[str, int]
    """The multiply-adds of each convolution and matrix product, by node name."""
    int8_multiply_adds: int
    layers: int
    """Nodes that compute or move data. Reshapes, shape arithmetic and Q/DQ are left out."""
    bytes_moved: int
    """Every layer's inputs read and outputs written once, as if nothing were fused."""

    @property
    def multiply_adds(self) -> int:
        return sum(self.by_layer.values())


def graph_costs(graph: Path | onnx.ModelProto, size_hw: tuple[int, int]) -> GraphCosts:
    """`size_hw` is the padded frame size. A graph of one fixed size ignores it."""
    model = onnx.load(graph) if isinstance(graph, Path) else with_nodes(graph, graph.graph.node)
    tensors = _tensors(model, size_hw)
    quantised = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    by_layer, int8, layers, moved = {}, 0, 0, 0
    for node in model.graph.node:
        if node.op_type in _VIEWS | _QDQ or tensors[node.output[0]][1] == onnx.TensorProto.INT64:
            continue
        layers += 1
        for name in filter(None, (*node.input, *node.output)):
            shape, kind = tensors[name]
            size = 1 if name in quantised else onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize
            moved += math.prod(shape) * size
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            first, second = (tensors[name][0] for name in node.input[:2])
            depth = math.prod(second[1:]) if node.op_type == "Conv" else first[-1]
            by_layer[node.name] = math.prod(tensors[node.output[0]][0]) * depth
            int8 += by_layer[node.name] * quantised.issuperset(node.input[:2])
    return GraphCosts(by_layer, int8, layers, moved)


def _tensors(model: onnx.ModelProto, size_hw: tuple[int, int]) -> dict[str, tuple[list[int], int]]:
    """Each tensor's shape and element type. ONNX's own inference cannot do all sums with sides."""
    opset, types = model.opset_import[0].version, {}
    for value in model.graph.input:
        for side in value.type.tensor_type.shape.dim:
            if side.dim_param:
                side.dim_value = side_at(side.dim_param, size_hw)
        types[value.name] = value.type
    known = {}

    def note(tensor: onnx.TensorProto) -> None:
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= _MOST_SIDES:
            known[tensor.name] = tensor

    for weight in model.graph.initializer:
        note(weight)
    for node in model.graph.node:
        names = list(filter(None, node.input))
        if node.op_type == "Shape":
            feed = {names[0]: np.broadcast_to(0, _sides(types[names[0]]))}
        elif known.keys() >= set(names):
            feed = {name: numpy_helper.to_array(known[name]) for name in names}
        else:
            schema = onnx.defs.get_schema(node.op_type, opset)
            given = {name: types[name] for name in names} | {"": onnx.TypeProto()}
            types |= onnx.shape_inference.infer_node_outputs(schema, node, given, known)
            continue
        results = ReferenceEvaluator(node, opsets={"": opset}).run(None, feed)
        for name, result in zip(node.output, results, strict=True):
            note(numpy_helper.from_array(np.asarray(result), name))
    return {name: (_sides(kind), kind.tensor_type.elem_type) for name, kind in types.items()}


def _sides(kind: onnx.TypeProto) -> list[int]:
    assert all(side.HasField("dim_value") for side in kind.tensor_type.shape.dim)
    return [side.dim_value for side in kind.tensor_type.shape.dim]
