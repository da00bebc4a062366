"""Install NVIDIA's real TensorRT bindings where the tests look for them. Needs pip and gcc.

    python tests/runtime/backends/install_bindings.py

The bindings are 1 MB each, but import only beside TensorRT's libraries. Empty placeholders for
those leave every class, enum and signature real, and nothing able to run.
"""

import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(sys.prefix) / "share" / "damenet-tensorrt-bindings"
REQUIREMENTS = {
    "10": "tensorrt-cu12-bindings==10.3.0",
    "11": "tensorrt-cu13-bindings==11.4.0.106",
}
_LIBRARIES = ("libnvinfer", "libnvonnxparser", "libnvinfer_plugin")
_FUNCTIONS = (
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "getBuilderPluginRegistry",
    "getNvOnnxParserVersion",
    "getPluginRegistry",
    "initLibNvInferPlugins",
)


def is_installed(major):
    return (FOLDER / major / f"{_LIBRARIES[-1]}.so.{major}").exists()


def install(major):
    target = FOLDER / major
    shutil.rmtree(target, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--target", target, REQUIREMENTS[major]], check=True)
    source = "".join(f"long {name}(void) {{ return 0; }}\n" for name in _FUNCTIONS)
    for library in _LIBRARIES:
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", target / f"{library}.so.{major}"]
        subprocess.run(command, input=source, text=True, check=True)


if __name__ == "__main__":
    for major in REQUIREMENTS:
        if not is_installed(major):
            install(major)
