"""From an FP32 master to FP16, for a strongly typed network. Inputs and outputs keep their types.

Only what is computed from the picture's own pixels becomes FP16. The condition graph works on tiny
tensors, so FP32 is free there, and an error in it would tint the frame. Places stay FP32 too, with
all that leads up to them: FP16 cannot hold an index, and is a third of a pixel off at 720p.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from damenet.bundle.tensors import VECTORS, Specs
from damenet.calibration.editing import computed_from, needed_for, picture_tensors, with_nodes

_HALF_MAX = float(np.finfo(np.float16).max)


def to_half(master: onnx.ModelProto, inputs: Specs | None = None) -> onnx.ModelProto:
    """`inputs` is the manifest's description of them."""
    model = onnx.shape_inference.infer_shapes(master)
    graph = model.graph
    weights = {w.name: w for w in graph.initializer if w.data_type == TensorProto.FLOAT}
    values = (*graph.input, *graph.value_info, *graph.output)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT} | set(
        weights
    )
    outputs = {output.name for output in graph.output}
    # Packed vectors are cast once, before they are taken apart.
    packed = (value.name for value in graph.input if value.name.endswith(VECTORS))
    from_picture = picture_tensors(model, inputs) | computed_from(model, packed)
    places = [
        n.output[0] for n in graph.node if n.op_type == "GridSample" and n.input[0] in from_picture
    ]
    places += [node.input[1] for node in graph.node if node.op_type == "GatherElements"]
    places += [n.output[0] for n in graph.node if n.op_type == "Round" and n.input[0] in places]
    exact = needed_for(model, places)
    halves: set[str] = set()
    nodes = []

    def half_of(name: str) -> str:
        half = f"{name}.fp16"
        if name not in halves and name in weights:
            values = numpy_helper.to_array(weights[name]).clip(-_HALF_MAX, _HALF_MAX)
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float16), half))
        elif name not in halves:
            nodes.append(helper.make_node("Cast", [name], [half], half, to=TensorProto.FLOAT16))
        halves.add(name)
        return half

    for node in graph.node:
        if from_picture.isdisjoint(node.input) or not exact.isdisjoint(node.output):
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if name in floats and not (node.op_type == "Resize" and index > 0):  # scales are FP32
                node.input[index] = half_of(name)
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name not in floats:
                continue
            halves.add(name)
            node.output[index] = half_of(name)
            if node.op_type == "Cast":
                next(a for a in node.attribute if a.name == "to").i = TensorProto.FLOAT16
            if name in outputs:
                nodes.append(
                    helper.make_node("Cast", [half_of(name)], [name], name, to=TensorProto.FLOAT)
                )
    return with_nodes(model, nodes)
