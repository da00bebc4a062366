"""A backend over graphs held in memory, for trying them before they are written."""

import copy
from collections.abc import Callable, Mapping

import onnx

from damenet.bundle.manifest import Manifest, Network
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.jetson import import_onnxruntime


class TrialBackend(Backend):
    name = "trial"

    def __init__(
        self,
        manifest: Manifest,
        graphs: Mapping[Network, onnx.ModelProto],
        observe: Callable[[Network, Tensors], None] | None = None,
    ) -> None:
        self.manifest, self.size, self.observe = manifest, manifest.size, observe
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # Q/DQ must round as TensorRT will, not be fused into ONNX Runtime's own integer kernels.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self.sessions = {
            network: onnxruntime.InferenceSession(
                graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
            for network, graph in graphs.items()
        }

    def replacing(self, graphs: Mapping[Network, onnx.ModelProto]) -> "TrialBackend":
        """A backend with these graphs, which shares the others with this one."""
        other = copy.copy(self)
        other.sessions = self.sessions | TrialBackend(self.manifest, graphs).sessions
        return other

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        session = self.sessions[network]
        values = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
        outputs = {
            each.name: value for each, value in zip(session.get_outputs(), values, strict=True)
        }
        if self.observe:
            self.observe(network, outputs)
        return outputs
