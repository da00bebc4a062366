"""From an FP32 master to FP16, for a strongly typed network. Inputs and outputs keep their types.

Only what is computed from the picture's own pixels becomes FP16. The condition graph works on tiny
tensors, so FP32 is free there, and an error in it would tint the frame. Places in a table stay FP32
too, with all that leads up to them, since FP16 cannot hold an index. So does `health`: a sum over
a frame may pass FP16's largest number.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from damenet.bundle.tensors import VECTORS, Specs
from damenet.calibration.editing import computed_from, needed_for, picture_tensors, with_nodes

_HALF_MAX = float(np.finfo(np.float16).max)


def to_half(master: onnx.ModelProto, inputs: Specs | None = None) -> onnx.ModelProto:
    """`inputs` is the manifest's description of them.

    A graph with a `GridSample` stays FP32. That needs FP32 places, and some TensorRT releases get
    it wrong inside an FP16 engine.
    """
    if any(node.op_type == "GridSample" for node in master.graph.node):
        return with_nodes(master, master.graph.node)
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
    exact = needed_for(model, (n.input[1] for n in graph.node if n.op_type == "GatherElements"))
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
    return health_in_fp32(with_nodes(model, nodes))


def health_in_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph, with a cast to FP32 where the way to `health` leaves the picture's."""
    others = (output.name for output in model.graph.output if output.name != "health")
    own = needed_for(model, ["health"]) - needed_for(model, others)
    nodes = []
    for node in model.graph.node:
        if node.op_type == "ReduceMean" and node.output[0] in own and node.input[0] not in own:
            wide = f"{node.output[0]}.fp32"
            nodes.append(
                helper.make_node("Cast", node.input[:1], [wide], wide, to=TensorProto.FLOAT)
            )
            node.input[0] = wide
        nodes.append(node)
    return with_nodes(model, nodes)
