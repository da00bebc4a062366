"""Make ONNX Runtime quantise as TensorRT does."""

import onnx
from onnx import TensorProto, helper


def quantising_in_fp32(graph: bytes) -> bytes:
    """The same graph, with each QuantizeLinear's value and scale cast to FP32.

    ONNX Runtime 1.23, the last for JetPack 6's Python, truncates FP16 where it should round.
    """
    model = onnx.load_from_string(graph)
    nodes = []
    for node in model.graph.node:
        for index in (0, 1) if node.op_type == "QuantizeLinear" else ():
            wide = f"{node.output[0]}.wide{index}"
            nodes.append(
                helper.make_node("Cast", [node.input[index]], [wide], to=TensorProto.FLOAT)
            )
            node.input[index] = wide
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())
