"""Open a bundle on the backend that was asked for, and say which it is."""

import logging
from importlib.util import find_spec
from pathlib import Path

from damenet.bundle.manifest import load_manifest
from damenet.configs.controls import BACKEND_NAMES, BackendName
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.jetson import onnxruntime_problem
from damenet.runtime.backends.nvidia import is_jetson
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend, gpu_provider
from damenet.runtime.backends.open_vino import OpenVinoBackend
from damenet.runtime.backends.reference import ReferenceBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend

_TITLES = {"tensorrt": "TensorRT", "openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}
_log = logging.getLogger(__name__)


def open_backend(bundle: Path, name: BackendName = "auto") -> Backend:
    """`auto` takes the fastest that runs here. A named backend never falls back to another."""
    if name not in BACKEND_NAMES:
        raise DamenetError(f"{name!r} is not a backend: use {', '.join(BACKEND_NAMES)}")
    backend, why = _fastest(bundle) if name == "auto" else (_named(bundle, name), "as asked")
    _log.log(
        logging.WARNING if backend.reason else logging.INFO,
        "backend: %s on %s (%s), %s",
        _TITLES.get(backend.name, backend.name),
        backend.device,
        backend.precision,
        f"because {backend.reason}" if backend.reason else why,
    )
    return backend


def _named(bundle: Path, name: BackendName) -> Backend:
    if name == "tensorrt":
        return TensorRTBackend(bundle)
    if name == "reference":
        return ReferenceBackend(bundle)
    if name == "openvino":
        return OpenVinoBackend(bundle)
    return OnnxRuntimeBackend(bundle, fastest=True)


def _fastest(bundle: Path) -> tuple[Backend, str]:
    manifest = load_manifest(bundle)
    try:
        return TensorRTBackend(bundle), "because the bundle's engines were built here"
    except DamenetError as error:
        no_engines = str(error)
    if problem := onnxruntime_problem():
        raise DamenetError(f"no backend can run, because {no_engines}. {problem}")
    backend = _without_engines(bundle, "video" in manifest.graphs)
    if is_jetson() or any(record.gpu for record in manifest.engines):
        backend.reason = no_engines
    return backend, f"because {no_engines}"


def _without_engines(bundle: Path, has_video: bool) -> Backend:
    if has_video and not gpu_provider() and find_spec("openvino"):
        try:
            return OpenVinoBackend(bundle)
        except DamenetError as error:
            _log.warning("%s", error)
    return OnnxRuntimeBackend(bundle, fastest=True)
