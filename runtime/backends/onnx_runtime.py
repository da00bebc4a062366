"""Run a bundle's graphs on the CPU."""

from pathlib import Path
from typing import Any

import cv2

from damenet.bundle.manifest import Network, load_manifest, verified_path
from damenet.bundle.tensors import Specs, require_agreement
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.jetson import import_onnxruntime
from damenet.runtime.backends.one_graph import run_as_one_graph, skips_condition

_DTYPES = {"tensor(float)": "float32", "tensor(uint8)": "uint8"}
_MAX_THREADS = 8  # the layers are small: more threads wait on each other
_CLIP_CROP_PX = 224
_FATAL_ONLY = 4  # errors arrive as exceptions, and need not be printed as well


class OnnxRuntimeBackend(Backend):
    """Runs the bundle's own precision, or with `master` its FP32 graphs."""

    name = "onnxruntime"
    thread_safe = True

    def __init__(self, bundle: Path, master: bool = False) -> None:
        self.manifest = load_manifest(bundle)
        self.size = self.manifest.size
        self._sessions = {}
        for network, graphs in self.manifest.graphs.items():
            path = verified_path(bundle, graphs.master if master else graphs.graph)
            # OpenCV's count respects a container's CPU limit, which ONNX Runtime's own does not.
            threads = 1 if self._is_small(network) else min(cv2.getNumberOfCPUs(), _MAX_THREADS)
            session = _Session(path, not master and self.manifest.precision == "int8", threads)
            if self.manifest.format_version >= 3:
                session.require(graphs.inputs, graphs.outputs)
            self._sessions[network] = session

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if skips_condition(self, network, inputs):
            return run_as_one_graph(self, inputs)
        return self._sessions[network].run(inputs)

    def interrupt(self) -> None:
        for session in list(self._sessions.values()):
            session.interrupt()

    def close(self) -> None:
        self._sessions.clear()

    def _is_small(self, network: Network) -> bool:
        """Each tiny layer would wait for a second thread, whose core the encoder may be holding."""
        is_compact = self.manifest.views.crop_size < _CLIP_CROP_PX
        return network == "condition" or (network == "perceiver" and is_compact)


class _Session:
    def __init__(self, path: Path, int8: bool, threads: int) -> None:
        self._path = path
        self._onnxruntime = onnxruntime = import_onnxruntime()
        graph = path.read_bytes()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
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
        self._running: list[Any] = []
        self._planned_shapes: list[tuple[int, ...]] | None = None

    def require(self, inputs: Specs, outputs: Specs) -> None:
        sides = (inputs, self._session.get_inputs()), (outputs, self._session.get_outputs())
        for listed, tensors in sides:
            found = {each.name: (each.shape, _DTYPES.get(each.type, each.type)) for each in tensors}
            require_agreement(self._path, listed, found)

    def run(self, inputs: Tensors) -> Tensors:
        feed = {name: inputs[name] for name in self._inputs}
        options = self._onnxruntime.RunOptions()
        if (shapes := [tensor.shape for tensor in feed.values()]) != self._planned_shapes:
            # The first run at a size plans one block for the later ones. Its own memory would
            # otherwise stay in the arena beside that block.
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            self._planned_shapes = shapes
        self._running.append(options)
        try:
            outputs = self._session.run(self._outputs, feed, options)
        finally:
            self._running.remove(options)
        return dict(zip(self._outputs, outputs, strict=True))

    def interrupt(self) -> None:
        for options in list(self._running):
            options.terminate = True
