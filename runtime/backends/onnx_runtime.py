"""Run a bundle's graphs in ONNX Runtime: on the CPU, or on a GPU that it has a provider for."""

import platform
from pathlib import Path
from typing import Any

import cv2

from damenet.bundle.manifest import GraphFile, Graphs, Network, load_manifest, verified_path
from damenet.bundle.tensors import Specs, require_agreement
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Runner, Tensors
from damenet.runtime.backends.jetson import import_onnxruntime
from damenet.runtime.backends.strips import Strips

_CPU = "CPUExecutionProvider"
# TensorRT's provider is left out: it would build an engine in mid-stream, at each new size.
_GPU_PROVIDERS = ("CUDAExecutionProvider", "ROCMExecutionProvider", "DmlExecutionProvider")
_INTEGER_MACHINES = ("x86_64", "AMD64")  # where integer kernels were measured to be faster
_DTYPES = {"tensor(float)": "float32", "tensor(uint8)": "uint8"}
_MAX_THREADS = 8  # the layers are small: more threads wait on each other
_CLIP_CROP_PX = 224
_FATAL_ONLY = 4  # errors arrive as exceptions, and need not be printed as well


class OnnxRuntimeBackend(Backend):
    """Runs the bundle's graphs as they are written, on the CPU, or with `master` its FP32 graphs.

    With `fastest` it runs whichever form of each graph suits this machine, on a GPU if it can.
    """

    name = "onnxruntime"
    thread_safe = True

    def __init__(self, bundle: Path, master: bool = False, fastest: bool = False) -> None:
        self.manifest = load_manifest(bundle)
        self.size = self.manifest.size
        self._bundle = bundle
        self._runners: dict[Network, Runner] = {}
        if fastest:
            self._open_fastest()
            return
        self.precision = "fp32" if master else self.manifest.precision
        for network, graphs in self.manifest.graphs.items():
            file = graphs.master if master else graphs.graph
            self._open(network, file, simulate_int8=self.precision == "int8")

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        return self._runners[network].run(inputs)

    def interrupt(self) -> None:
        for runner in list(self._runners.values()):
            runner.interrupt()

    def close(self) -> None:
        self._runners.clear()

    def _open_fastest(self) -> None:
        if provider := gpu_provider():
            try:
                return self._open_on_gpu(provider)
            except DamenetError as error:
                self.reason = str(error)
        self._open_on_cpu()

    def _open_on_gpu(self, provider: str) -> None:
        """These providers would run Q/DQ as extra layers, so an INT8 bundle gives its masters."""
        precision = "fp16" if self.manifest.precision == "fp16" else "fp32"
        for network, graphs in self.manifest.graphs.items():
            if self._is_small(network):
                self._open(network, graphs.master)
            else:
                self._open(
                    network, graphs.graph if precision == "fp16" else graphs.master, provider
                )
        self.device = f"GPU ({provider.removesuffix('ExecutionProvider')})"
        self.precision = precision
        self.thread_safe = False  # DirectML takes one call at a time

    def _open_on_cpu(self) -> None:
        """FP16, and Q/DQ as TensorRT wants it, are slower on a CPU than the FP32 masters."""
        files = {network: cpu_form(graphs) for network, graphs in self.manifest.graphs.items()}
        for network, file in files.items():
            self._open(network, file)
        integer = [
            name for name, file in files.items() if file != self.manifest.graphs[name].master
        ]
        tiers = ["photo" if name == "restorer" else name for name in integer]
        self.precision = f"fp32, {' and '.join(tiers)} in int8" if integer else "fp32"

    def _open(
        self, network: Network, file: GraphFile, provider: str = _CPU, simulate_int8: bool = False
    ) -> None:
        graphs = self.manifest.all_graphs[network]
        in_strips = graphs.reach and provider == _CPU and not self.accelerated
        threads = 1 if in_strips or self._is_small(network) else cpu_threads()
        session = Session(verified_path(self._bundle, file), threads, simulate_int8, provider)
        session.require(graphs.inputs, graphs.outputs)
        self._runners[network] = Strips(session, graphs, cpu_threads()) if in_strips else session

    def _is_small(self, network: Network) -> bool:
        """Each tiny layer would wait for a second thread, whose core the encoder may be holding."""
        is_compact = self.manifest.views.crop_size < _CLIP_CROP_PX
        return network == "condition" or (network == "perceiver" and is_compact)


def gpu_provider() -> str | None:
    """One that ONNX Runtime was built with. Its libraries, or the GPU, may still be missing."""
    available = import_onnxruntime().get_available_providers()
    return next((provider for provider in _GPU_PROVIDERS if provider in available), None)


def cpu_form(graphs: Graphs) -> GraphFile:
    return (graphs.integer if platform.machine() in _INTEGER_MACHINES else None) or graphs.master


def cpu_threads() -> int:
    """OpenCV's count respects a container's CPU limit, which ONNX Runtime's own does not."""
    return min(cv2.getNumberOfCPUs(), _MAX_THREADS)


class Session:
    """With `simulate_int8`, Q/DQ rounds as TensorRT does, and the arithmetic stays in floats."""

    def __init__(
        self, path: Path, threads: int, simulate_int8: bool = False, provider: str = _CPU
    ) -> None:
        self._path = path
        self._onnxruntime = onnxruntime = import_onnxruntime()
        graph = path.read_bytes()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        # Threads spin from one layer to the next, but not between frames, when decoding and
        # encoding need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if simulate_int8:
            from damenet.runtime.backends.rounding import quantising_in_fp32  # loads onnx

            graph = quantising_in_fp32(graph)
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        try:
            # Its fallback would move to the CPU, at any time, without telling us.
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=[provider], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DamenetError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load {path} in {provider}: upgrade "
                f"it, or export the bundle again ({' '.join(str(error).split())})"
            ) from error
        if provider not in self._session.get_providers():
            raise DamenetError(f"{provider} did not start: check the GPU's driver and libraries")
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
