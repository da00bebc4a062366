import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from damenet.runtime.backends.rounding import quantising_in_fp32


def test_fp16_values_round_to_the_nearest_step_in_every_onnx_runtime():
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])],
        "quantise",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT16, [4])],
        [helper.make_tensor_value_info("y", TensorProto.INT8, [4])],
        [
            numpy_helper.from_array(np.array(0.5, np.float16), "scale"),
            numpy_helper.from_array(np.array(0, np.int8), "zero"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(quantising_in_fp32(model.SerializeToString()))
    (steps,) = session.run(None, {"x": np.array([0.35, 0.95, -0.35, 1.1], np.float16)})
    assert steps.tolist() == [1, 2, -1, 2]
