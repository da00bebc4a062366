"""H.264 from the hardware encoder of an Orin NX or AGX, which only GStreamer reaches."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import cv2

from damenet.core.frames import Frame

_DEVICES = ("/dev/v4l2-nvenc", "/dev/nvhost-msenc")
_ENCODER = (
    "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2h264enc bitrate={bit_per_s} "
    "idrinterval={fps} iframeinterval={fps} insert-sps-pps=true insert-vui=true "
    "maxperf-enable=true poc-type=2"
)
_START_TIMEOUT_S, _FRAME_TIMEOUT_S = 10.0, 2.0
_IDR_SLICE = re.compile(rb"\x00\x00\x01[\x25\x45\x65]")


def has_hardware_encoder(size_hw: tuple[int, int]) -> bool:
    unpadded_rows = size_hw[1] % 8 == 0  # GStreamer pads each plane's rows to 4 bytes
    present = any(Path(device).exists() for device in _DEVICES)
    return unpadded_rows and present and shutil.which("gst-launch-1.0") is not None


class HardwareH264:
    """Raises OSError if the encoder cannot start, dies or falls silent."""

    def __init__(self, size_hw: tuple[int, int], fps: float, bitrate_kbps: int) -> None:
        rate = max(1, round(fps))
        pipeline = (
            f"fdsrc blocksize=1048576 ! rawvideoparse format=i420 colorimetry=bt601 "
            f"width={size_hw[1]} height={size_hw[0]} framerate={rate}/1 ! "
            f"{_ENCODER.format(bit_per_s=bitrate_kbps * 1000, fps=rate)} ! "
            "video/x-h264,stream-format=byte-stream,alignment=au ! multipartmux ! fdsink sync=false"
        )
        # A socket, unlike a pipe, times out. NVIDIA's plugins print to stdout, so it is not that.
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *pipeline.split(), f"fd={theirs.fileno()}"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._socket.settimeout(_START_TIMEOUT_S)
        self._replies = self._socket.makefile("rb")

    def encode(self, frame_bgr: Frame, pts: int) -> tuple[bytes, bool]:
        self._socket.sendall(cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YUV_I420).data)
        while not (line := self._replies.readline()).startswith(b"Content-Length:"):
            if not line:
                raise OSError("gst-launch-1.0 exited")
        self._replies.readline()
        data = self._replies.read(int(line.partition(b":")[2]))
        self._socket.settimeout(_FRAME_TIMEOUT_S)
        return data, _IDR_SLICE.search(data) is not None

    def close(self) -> None:
        self._replies.close()
        self._socket.close()
        self._process.kill()
        self._process.wait()
