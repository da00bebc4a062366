"""Looking inside exported graphs."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

from damenet.bundle.manifest import load_manifest
from damenet.calibration.editing import with_nodes
from damenet.calibration.trial import TrialBackend

_LINES = (Path(__file__).parent / "tensorrt-10.3-operators.txt").read_text().splitlines()
TENSORRT_OPERATORS = {name for line in _LINES if not line.startswith("#") for name in line.split()}


def graphs_of(bundle):
    return {
        name: onnx.load(bundle / files.graph.file)
        for name, files in load_manifest(bundle).graphs.items()
    }


def assert_tensorrt_10_3_parses(bundle):
    for files in load_manifest(bundle).all_graphs.values():
        model = onnx.load(bundle / files.graph.file)
        onnx.checker.check_model(model, full_check=True)
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 19)]
        assert {node.op_type for node in model.graph.node} <= TENSORRT_OPERATORS
        constants = {weight.name for weight in model.graph.initializer}
        uint8 = {
            v.name for v in model.graph.input if v.type.tensor_type.elem_type == TensorProto.UINT8
        }
        for node in model.graph.node:
            assert node.op_type == "Cast" or uint8.isdisjoint(node.input)
            if node.op_type.startswith(("Reduce", "Squeeze", "Pad")):
                assert constants.issuperset(filter(None, node.input[1:]))


def true_fp16_backend(bundle, observe=None):
    """Rounds every FP16 tensor to FP16, and shows the observer the largest value of each.

    On a CPU, ONNX Runtime computes an FP16 graph in FP32 and skips the rounding between nodes, so
    by itself it would hide both overflow and lost precision.
    """
    graphs = {}
    for network, model in graphs_of(bundle).items():
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        halves = {v.name for v in inferred if v.type.tensor_type.elem_type == TensorProto.FLOAT16}
        for weight in model.graph.initializer:
            if weight.data_type == TensorProto.FLOAT16:
                wide = onnx.numpy_helper.to_array(weight).astype("float32")
                weight.CopyFrom(onnx.numpy_helper.from_array(wide, weight.name))
        nodes, peaks = [], []
        for node in model.graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name not in halves:
                    continue
                if node.op_type == "Cast":
                    node.attribute[0].i = TensorProto.FLOAT
                node.output[index] = f"{name}.wide"
                nodes += [
                    helper.make_node(
                        "Cast", [f"{name}.wide"], [f"{name}.half"], to=TensorProto.FLOAT16
                    ),
                    helper.make_node(
                        "Reshape", [f"{name}.half", f"{name}.shape"], [f"{name}.kept"]
                    ),
                    helper.make_node("Cast", [f"{name}.kept"], [name], to=TensorProto.FLOAT),
                ]
                nodes.insert(-3, helper.make_node("Shape", [f"{name}.wide"], [f"{name}.shape"]))
                if observe:
                    nodes.append(helper.make_node("Abs", [f"{name}.wide"], [f"{name}.abs"]))
                    nodes.append(helper.make_node("ReduceMax", [f"{name}.abs"], [f"{name}.peak"]))
                    peaks.append(onnx.ValueInfoProto(name=f"{name}.peak"))
        graphs[network] = with_nodes(model, nodes)
        graphs[network].graph.output.extend(peaks)
    return TrialBackend(load_manifest(bundle), graphs, observe)
