"""Reach TensorRT and the GPU, or say why not. Running, building and the doctor all start here."""

import functools
import importlib
import logging
import platform
from collections import deque
from typing import Any

from damenet.errors import DamenetError
from damenet.runtime.backends.cuda import Cuda, CudaPython, PyCuda

_log = logging.getLogger(__name__)
_MIN_TENSORRT = (10, 3)


def is_jetson() -> bool:
    return "tegra" in platform.release()


def import_tensorrt() -> Any:
    fix = (
        "run sudo apt install nvidia-jetpack, and make the venv with --system-site-packages"
        if is_jetson()
        else "on a machine with an NVIDIA GPU, run pip install '.[tensorrt]' in the checkout"
    )
    trt = _imported("tensorrt", fix)
    if tuple(int(part) for part in trt.__version__.split(".")[:2]) < _MIN_TENSORRT:
        raise DamenetError(
            f"TensorRT {trt.__version__} is too old: install 10.3 or later (JetPack 6.1 or later)"
        )
    return trt


def import_cuda() -> Cuda:
    """The first GPU, through cuda-python if that reaches it, else through pycuda."""
    problems = []
    for module, bindings in (("cuda.bindings.driver", CudaPython), ("pycuda.driver", PyCuda)):
        try:
            driver = _imported(module, "run pip install '.[tensorrt]' in the checkout")
        except DamenetError as error:
            problems.append(str(error))
            continue
        try:
            return bindings(driver)
        except getattr(driver, "Error", CudaPython.Error) as error:
            problems[:0] = [
                f"CUDA finds no GPU ({error}): check the NVIDIA driver, and on a Jetson that this "
                "user is in the video group"
            ]
    raise DamenetError(problems[0])


@functools.cache  # TensorRT goes on calling the first logger that it is given
def tensorrt_logger(trt: Any) -> Any:
    """A TensorRT logger that prints nothing, and keeps errors for our own one-line messages."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._errors: deque[str] = deque(maxlen=2)

        def log(self, severity: Any, message: str) -> None:
            _log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._errors.append(" ".join(message.split()))

        def take_errors(self) -> str:
            text = "; ".join(self._errors) or "it gave no reason"
            self._errors.clear()
            return text

    return Logger()


def _imported(module: str, fix: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and (error.name or "").startswith(package)
        cause = "is not installed" if absent else f"does not load ({error})"
        title = "cuda-python" if package == "cuda" else package
        raise DamenetError(f"{title} {cause}: {fix}") from error
