"""Check OpenCV, GStreamer, the GPU, camera, network and bundle, and say how to fix each."""

import argparse
import importlib.metadata
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.jetson import onnxruntime_problem
from damenet.weights import SHIPPED_BUNDLE

# Each check imports what it needs, so that one broken library cannot stop the report.

_PIP_OPENCV = (
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
_MIN_OPENCV = (4, 6)
_CAMERA_WAIT_S = 12.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--camera",
        nargs="?",
        const="0",
        metavar="SOURCE",
        help="take a frame from 0 (default), /dev/video0, csi://0, rtsp://... or a pipeline",
    )
    parser.add_argument(
        "--model",
        type=Path,
        default=SHIPPED_BUNDLE,
        metavar="BUNDLE",
        help="the bundle to check (default: the shipped model)",
    )


def run(arguments: argparse.Namespace) -> int:
    """A PC can do without the GPU and GStreamer; a Jetson fails the check without them."""
    on_board, camera = nvidia.is_jetson(), arguments.camera
    checks: list[tuple[str, Callable[[], str], bool]] = [
        ("OpenCV", _opencv, True),
        ("GStreamer", _gstreamer, on_board),
        ("TensorRT", lambda: nvidia.import_tensorrt().__version__, on_board),
        ("CUDA", lambda: nvidia.import_cuda().gpu, on_board),
        ("camera", _devices if camera is None else partial(_camera, camera), camera is not None),
        ("network", _network, False),
        ("bundle", partial(_bundle, arguments.model), True),
        ("engines", partial(_engines, arguments.model), on_board),
    ]
    failed = []
    for name, check, needed in checks:
        try:
            status, text = "ok", check()
        except Exception as error:  # a broken installation fails in any way it likes
            status = "FAIL" if needed else "note"
            text = str(error)
            if not isinstance(error, DamenetError):
                text = f"{type(error).__name__}: {text}: mend the lines above, or reinstall damenet"
            if needed:
                failed.append(name)
        print(f"{status:<5}{name:<11}{' '.join(text.split())}", flush=True)
    if failed:
        print(f"\nTo mend: {', '.join(failed)}.")
    else:
        print("\nNothing needs mending. A note names something that this machine can do without.")
    return 1 if failed else 0


def _opencv() -> str:
    fix = (
        "run pip install 'numpy<2', and use JetPack's OpenCV from a venv made with "
        "--system-site-packages"
        if nvidia.is_jetson()
        else "run pip install --force-reinstall opencv-python-headless"
    )
    try:
        import cv2
        import numpy as np
    except (ImportError, AttributeError) as error:  # the latter when built for another NumPy
        raise DamenetError(f"it does not load ({error}): {fix}") from error
    if tuple(int(part) for part in cv2.__version__.split(".")[:2]) < _MIN_OPENCV:
        raise DamenetError(f"{cv2.__version__} is older than 4.6: {fix}")
    return f"{cv2.__version__} with NumPy {np.__version__}, in {Path(cv2.__file__).parent}"


def _gstreamer() -> str:
    import cv2

    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        return "OpenCV can read CSI cameras and pipelines"
    hiding = [name for name in _PIP_OPENCV if any(importlib.metadata.distributions(name=name))]
    uninstall = f"run pip uninstall {' '.join(hiding)}, and " if hiding else ""
    raise DamenetError(
        f"this OpenCV was built without it, so CSI cameras and pipelines will not open: {uninstall}"
        "use JetPack's or the system's OpenCV from a venv made with --system-site-packages"
    )


def _devices() -> str:
    devices = sorted(str(path) for path in Path("/dev").glob("video*"))
    if not devices:
        raise DamenetError("there is no /dev/video*: plug one in, or pass --camera rtsp://...")
    return f"found {', '.join(devices)}; pass --camera to take a frame from one"


def _camera(address: str) -> str:
    from damenet.runtime.live.inputs import open_source

    with open_source(address) as source:
        # A live source tries for ever, and closing it is what ends the wait.
        deadline = threading.Timer(_CAMERA_WAIT_S, source.close)
        deadline.start()
        try:
            capture = next(iter(source), None)
        finally:
            deadline.cancel()
    if capture is None:
        advice = (
            "the user name, password and path in its address, and its power and network"
            if "rtsp" in address.lower()
            else "its power, cable and address, and that no other program has it open"
        )
        raise DamenetError(f"{source.name} gave no frame in {_CAMERA_WAIT_S:g} s: check {advice}")
    height, width = capture.picture.size_hw
    return f"{source.name} gives {width}x{height}"


def _network() -> str:
    from damenet.runtime.live.transport.udp import buffer_problem

    if problem := buffer_problem():
        raise DamenetError(problem)
    return "a socket can hold a key frame's burst"


def _bundle(bundle: Path) -> str:
    from damenet.bundle.manifest import load_manifest, verified_path
    from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
    from damenet.runtime.backends.trying import try_every_graph

    manifest = load_manifest(bundle)
    for graphs in manifest.all_graphs.values():
        for file in graphs.files:
            verified_path(bundle, file)
    named = f"{bundle} ({manifest.profile}, {manifest.precision})"
    if problem := onnxruntime_problem():
        return f"{named} is whole. Engines do not need the CPU's backend, but {problem}"
    with OnnxRuntimeBackend(bundle) as backend:
        try_every_graph(backend)
    return f"{named} restores a frame on the CPU"


def _engines(bundle: Path) -> str:
    from damenet.runtime.backends.tensor_rt import TensorRTBackend
    from damenet.runtime.backends.trying import try_every_graph

    try:
        nvidia.import_tensorrt()
        nvidia.import_cuda()
    except DamenetError as error:
        raise DamenetError("none can run until TensorRT and CUDA pass") from error
    with TensorRTBackend(bundle) as backend:
        try_every_graph(backend)
    height, width = backend.size.fixed_hw or (0, 0)
    return f"built for {width}x{height}, and they restore a frame on {backend.gpu}"
