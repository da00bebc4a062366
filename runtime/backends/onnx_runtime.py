"""Run a bundle's graphs on the CPU."""

from pathlib import Path

import cv2
import onnxruntime
from damenet.runtime.backends.base import Backend, Tensors

from damenet.bundle.manifest import NETWORKS, Network, load_manifest, verified_path
from damenet.errors import DamenetError

_MAX_THREADS = 8  # the layers are small: more threads wait on each other
_FATAL_ONLY = 4  # errors arrive as exceptions, and need not be printed as well


class OnnxRuntimeBackend(Backend):
    """Runs the bundle's own precision, or with `master` its FP32 graphs."""

    name = "onnxruntime"

    def __init__(self, bundle: Path, master: bool = False) -> None:
        self.manifest = load_manifest(bundle)
        self.size = self.manifest.size
        self._sessions = {}
        for network in NETWORKS:
            graphs = self.manifest.graphs[network]
            path = verified_path(bundle, graphs.master if master else graphs.graph)
            self._sessions[network] = _Session(
                path, not master and self.manifest.precision == "int8"
            )
        self._run_options = onnxruntime.RunOptions()
        self._planned_shape: tuple[int, ...] = ()

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        options = self._run_options = onnxruntime.RunOptions()
        if network == "restorer" and inputs["frame"].shape != self._planned_shape:
            # The first run at a size plans one block for the later ones. Its own memory would
            # otherwise stay in the arena beside that block.
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            self._planned_shape = inputs["frame"].shape
        return self._sessions[network].run(inputs, options)

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def close(self) -> None:
        self._sessions.clear()


class _Session:
    def __init__(self, path: Path, int8: bool) -> None:
        graph = path.read_bytes()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # OpenCV's count respects a container's CPU limit, which ONNX Runtime's own does not.
        options.intra_op_num_threads = min(cv2.getNumberOfCPUs(), _MAX_THREADS)
        # Threads spin from one layer to the next, but not between frames, when decoding and
        # encoding need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if int8:
            from damenet.runtime.backends.rounding import quantising_in_fp32  # loads onnx

            graph = quantising_in_fp32(graph)
            # Its own integer kernels saturate on CPUs without VNNI.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DamenetError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: upgrade it, or "
                f"export the bundle again ({' '.join(str(error).split())})"
            ) from error
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._outputs = [tensor.name for tensor in self._session.get_outputs()]

    def run(self, inputs: Tensors, options: onnxruntime.RunOptions) -> Tensors:
        feed = {name: inputs[name] for name in self._inputs}
        outputs = self._session.run(self._outputs, feed, options)
        return dict(zip(self._outputs, outputs, strict=True))
