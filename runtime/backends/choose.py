"""Open a bundle on the backend that was asked for, and say which it is."""

import logging
from pathlib import Path
from typing import Literal, get_args

from damenet.bundle.manifest import load_manifest
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.jetson import onnxruntime_problem
from damenet.runtime.backends.nvidia import is_jetson
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend

BackendName = Literal["auto", "tensorrt", "onnxruntime"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)

_log = logging.getLogger(__name__)


def open_backend(bundle: Path, name: BackendName = "auto") -> Backend:
    """`auto` takes TensorRT if the bundle's engines run here. A named backend never falls back."""
    if name not in BACKEND_NAMES:
        raise DamenetError(f"{name!r} is not a backend: use {', '.join(BACKEND_NAMES)}")
    manifest = load_manifest(bundle)
    level, reason = logging.INFO, "as asked"
    if name != "onnxruntime":
        try:
            engines = TensorRTBackend(bundle)
        except DamenetError as error:
            if name == "tensorrt":
                raise
            reason = f"because {error}"
            if is_jetson() or any(record.gpu for record in manifest.engines):
                level = logging.WARNING
        else:
            reason = "because the bundle's engines were built here" if name == "auto" else reason
            _log.info("backend: TensorRT on %s, %s, %s", engines.gpu, manifest.precision, reason)
            return engines

    if name == "auto" and (problem := onnxruntime_problem()):
        raise DamenetError(f"no backend can run, {reason}. {problem}")
    backend = OnnxRuntimeBackend(bundle)
    if level == logging.WARNING:
        backend.reason = reason.removeprefix("because ")
    _log.log(level, "backend: ONNX Runtime on the CPU, %s, %s", manifest.precision, reason)
    if manifest.precision != "fp32":
        _log.warning(
            "%s graphs are made for a GPU and are slow on a CPU: export with --precision fp32 "
            "for this machine",
            manifest.precision,
        )
    return backend
