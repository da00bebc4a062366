"""Name the hardware and the libraries that a timing belongs to."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import cv2

from damenet import __version__
from damenet.evaluation.speed.stopwatch import usable_cores
from damenet.runtime.backends import nvidia


@dataclass(frozen=True)
class Machine:
    processor: str
    cores: int
    load: float | None
    """The load average over the minute before the run."""
    gpu: str | None
    versions: dict[str, str]


def describe_machine(gpu: str | None) -> Machine:
    versions = {"damenet": __version__, "python": platform.python_version()}
    versions["opencv"] = cv2.__version__
    for package in ("onnxruntime", "openvino", "tensorrt", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else None
    return Machine(_processor(), usable_cores(), load, gpu, versions)


def tensorrt_gpu() -> str:
    """The GPU that TensorRT would run on. Raises DamenetError with the reason if there is none."""
    nvidia.import_tensorrt()
    return nvidia.import_cuda().gpu


def _processor() -> str:
    board, cpus = Path("/proc/device-tree/model"), Path("/proc/cpuinfo")
    if board.exists():
        return board.read_text("utf-8").rstrip("\0")
    name = re.search(r"model name\s*: (.+)", cpus.read_text("utf-8")) if cpus.exists() else None
    return name[1] if name else platform.machine()
