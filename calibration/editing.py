"""Find the picture's path through an ONNX model, and rebuild one around changed nodes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from damenet.bundle.tensors import Specs, role_of

_SHUFFLE_STEP = re.compile(r"(.*DepthToSpace[_\d]*)\.\d")


def with_nodes(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto] | None = None,
    outputs: Sequence[onnx.ValueInfoProto] | None = None,
) -> onnx.ModelProto:
    """A new model with these nodes, and only the weights that they use."""
    graph, used = model.graph, {name for node in nodes for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in used]
    rebuilt = onnx.helper.make_graph(
        nodes, graph.name, inputs or graph.input, outputs or graph.output, weights
    )
    return onnx.helper.make_model(
        rebuilt, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def with_plain_shuffles(model: onnx.ModelProto) -> onnx.ModelProto:
    """With one DepthToSpace for each that export spells out in steps, for ONNX Runtime's sake."""
    nodes, shuffles = [], dict[str, onnx.NodeProto]()
    for node in model.graph.node:
        if not (step := _SHUFFLE_STEP.fullmatch(node.name)):
            nodes.append(node)
        elif step[1] in shuffles:
            shuffles[step[1]].output[0] = node.output[0]
        else:
            shuffles[step[1]] = onnx.helper.make_node(
                "DepthToSpace", node.input[:1], node.output, step[1], blocksize=2, mode="CRD"
            )
            nodes.append(shuffles[step[1]])
    return with_nodes(model, nodes)


def constant(model: onnx.ModelProto, name: str, values: NDArray[Any]) -> str:
    """Add a weight to the model, and give its name back."""
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return name


def computed_from(model: onnx.ModelProto, tensors: Iterable[str]) -> set[str]:
    """These tensors, and every one that depends on any of them."""
    found = set(tensors)
    for node in model.graph.node:
        if not found.isdisjoint(node.input):
            found.update(node.output)
    return found


def needed_for(model: onnx.ModelProto, tensors: Iterable[str]) -> set[str]:
    """These tensors, and every one that any of them depends on."""
    found = set(tensors)
    for node in reversed(model.graph.node):
        if not found.isdisjoint(node.output):
            found.update(node.input)
    return found - {""}


def picture_tensors(model: onnx.ModelProto, inputs: Specs | None = None) -> set[str]:
    """The inputs that hold pixels, and every tensor computed from them.

    Their roles come from the manifest's `inputs`, or else from their names.
    """
    names = [value.name for value in model.graph.input]
    roles = {name: inputs[name].role if inputs else role_of(name) for name in names}
    return computed_from(model, (name for name in names if roles[name] != "condition"))
