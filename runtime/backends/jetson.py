"""What a Jetson's power mode changes: the cores that are on, and so whether ONNX Runtime loads."""

import importlib
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia

_CPUS = Path("/sys/devices/system/cpu")
_MENDED_IN = (1, 27)
_ASK_S = 5


def power_mode() -> str | None:
    """Its name and number, such as `MODE_30W (2)`. None on any other machine."""
    if not nvidia.is_jetson():
        return None
    try:
        answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, timeout=_ASK_S)
    except (OSError, subprocess.TimeoutExpired):  # a container has no nvpmodel
        return None
    found = re.search(r"Power Mode: *(\S+)\s+(\d+)", answer.stdout)
    return f"{found[1]} ({found[2]})" if found else None


def onnxruntime_problem() -> str | None:
    """Why ONNX Runtime must not be imported here. It would abort the process, not raise."""
    if not nvidia.is_jetson() or not (_CPUS / "online").is_file():
        return None
    online, present = ((_CPUS / name).read_text().strip() for name in ("online", "present"))
    version = _onnxruntime_version()
    if online == present or tuple(map(int, re.findall(r"\d+", version)[:2])) >= _MENDED_IN:
        return None
    mode = f"power mode {name}" if (name := power_mode()) else "this power mode"
    return (
        f"ONNX Runtime {version or 'before 1.27'} aborts while cores are off, and {mode} has only "
        f"cores {online} of {present} on: bring them up with sudo nvpmodel -m 0, or another mode "
        "with every core"
    )


def import_onnxruntime() -> Any:
    if problem := onnxruntime_problem():
        raise DamenetError(problem)
    # Its official builds otherwise store a device ID and report to Microsoft, from the import on.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module("onnxruntime")


def _onnxruntime_version() -> str:
    names = ("onnxruntime", "onnxruntime-gpu")
    found = (each.version for name in names for each in importlib.metadata.distributions(name=name))
    return min(found, default="")
