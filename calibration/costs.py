"""Count a graph's multiply-adds, layers and memory traffic at one frame size."""

import math
from dataclasses import dataclass
from pathlib import Path

import onnx

from damenet.bundle.tensors import side_at
from damenet.calibration.editing import with_nodes

_VIEWS = {"Constant", "Flatten", "Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze"}
_QDQ = {"QuantizeLinear", "DequantizeLinear"}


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
    """Each tensor's shape and element type."""
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for side in value.type.tensor_type.shape.dim:
            if side.dim_param:
                side.dim_value = side_at(side.dim_param, size_hw)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    tensors = {tensor.name: (list(tensor.dims), tensor.data_type) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        assert all(side.HasField("dim_value") for side in kind.shape.dim), value.name
        tensors[value.name] = [side.dim_value for side in kind.shape.dim], kind.elem_type
    return tensors
