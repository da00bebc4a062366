"""Find the picture's path through an ONNX model, and rebuild one around changed nodes."""

from collections.abc import Sequence

import onnx


def with_nodes(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
    """A new model with these nodes, and only the weights that they use."""
    graph, used = model.graph, {name for node in nodes for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in used]
    rebuilt = onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, weights)
    return onnx.helper.make_model(
        rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def picture_tensors(model: onnx.ModelProto) -> set[str]:
    """The frame or the crops, and every tensor computed from them."""
    found = {"frame", "crops"}
    for node in model.graph.node:
        if not found.isdisjoint(node.input):
            found.update(node.output)
    return found
