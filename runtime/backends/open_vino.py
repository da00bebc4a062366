"""Run the video network in OpenVINO, on an x86 or ARM CPU.

The other graphs stay in ONNX Runtime. They decide what is removed, or hold places in a table, so
they must not run in 16 bits; and the photo tier meets too many sizes to be compiled for each.
"""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from damenet.bundle.manifest import verified_path
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Tensors
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend, cpu_form, cpu_threads

_TELEMETRY = "openvino_telemetry"
_KEPT_SIZES = 2
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}


class OpenVinoBackend(OnnxRuntimeBackend):
    name = "openvino"

    def __init__(self, bundle: Path) -> None:
        self._openvino = import_openvino()
        super().__init__(bundle, fastest=True)

    def _open_fastest(self) -> None:
        self._open_on_cpu()
        if graphs := self.manifest.graphs.get("video"):
            file = cpu_form(graphs)
            path = verified_path(self._bundle, file)
            self._runners["video"] = video = _Compiled(self._openvino, path, file != graphs.master)
            if video.precision != "fp32":
                self.precision += f", video in {video.precision}"


def import_openvino() -> Any:
    """Importing OpenVINO writes a client ID and reports itself, unless its telemetry is missing."""
    is_hidden = sys.modules.setdefault(_TELEMETRY, None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise DamenetError(
            f"openvino cannot be imported ({error}): install damenet[openvino]"
        ) from error
    finally:
        if is_hidden:
            sys.modules.pop(_TELEMETRY, None)


@functools.cache
def _core(openvino: Any) -> Any:
    """It is never dropped, because it gives the thread that loads it a stack for signals. Dropped
    on another thread, it frees that stack while it is still in use, and the next signal crashes."""
    return openvino.Core()


class _Compiled:
    """Compiled for each frame size as it comes: a graph for any size takes 60% longer."""

    def __init__(self, openvino: Any, path: Path, is_integer: bool) -> None:
        try:
            core = _core(openvino)
            model = core.read_model(path.read_bytes())
            native = core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        except RuntimeError as error:
            raise DamenetError(
                f"OpenVINO cannot load {path}: use --backend onnxruntime "
                f"({' '.join(str(error).split())})"
            ) from error
        floats = "f32" if is_integer else native  # INT8's loss was measured beside FP32
        self.precision = _PRECISIONS[floats]
        self._inputs = [each.any_name for each in model.inputs]
        self._outputs = [each.any_name for each in model.outputs]
        self._running: list[Any] = []
        settings = {
            "INFERENCE_PRECISION_HINT": floats,
            "INFERENCE_NUM_THREADS": cpu_threads(),
            "ENABLE_CPU_PINNING": False,  # motion, the decoder and the encoder share the cores
        }

        @functools.lru_cache(_KEPT_SIZES)
        def compiled(shapes: tuple[tuple[int, ...], ...]) -> Any:
            sized = model.clone()
            sized.reshape(dict(enumerate(map(list, shapes))))
            return core.compile_model(sized, "CPU", settings)

        self._compiled = compiled

    def run(self, inputs: Tensors) -> Tensors:
        feed = [inputs[name] for name in self._inputs]
        request = self._compiled(tuple(each.shape for each in feed)).create_infer_request()
        self._running.append(request)
        try:
            return dict(zip(self._outputs, request.infer(feed).to_tuple(), strict=True))
        finally:
            self._running.remove(request)

    def interrupt(self) -> None:
        for request in list(self._running):
            request.cancel()
