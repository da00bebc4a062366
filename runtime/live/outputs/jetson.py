"""H.264 and H.265 from the hardware encoder of an Orin NX or AGX, which only GStreamer reaches."""

import logging
import re
import shutil
import socket
import subprocess
from pathlib import Path
from threading import Thread

import numpy as np

from damenet.core.picture import Picture
from damenet.core.yuv import BT601, BT709, Coding
from damenet.runtime.live.transport.bitstream import TICKS_PER_S, is_key

logger = logging.getLogger(__name__)

_DEVICES = ("/dev/v4l2-nvenc", "/dev/nvhost-msenc")
_ENCODER = (
    "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! nvv4l2{codec}enc bitrate={bit_per_s} "
    "idrinterval={fps} iframeinterval={fps} insert-sps-pps=true insert-vui=true "
    "vbv-size={buffer} maxperf-enable=true{extra}"
)
_START_TIMEOUT_S, _FRAME_TIMEOUT_S = 10.0, 2.0
_RATE_TOLERANCE = 1.25
_COMPLAINT = re.compile(r"error|fail|warning", re.IGNORECASE)
_MOST_COMPLAINTS = 10


def has_hardware_encoder(size_hw: tuple[int, int]) -> bool:
    unpadded_rows = size_hw[1] % 8 == 0  # GStreamer pads each plane's rows to 4 bytes
    present = any(Path(device).exists() for device in _DEVICES)
    return unpadded_rows and present and shutil.which("gst-launch-1.0") is not None


class HardwareH264:
    """Raises OSError if the encoder cannot start, dies or falls silent.

    The encoder counts frames, both between keys and to share out its bit rate, and gst-launch-1.0
    cannot change a running one. So when the real rate strays for two seconds, another takes over.
    """

    def __init__(
        self,
        size_hw: tuple[int, int],
        fps: float,
        bitrate_kbps: int,
        codec: str = "h264",
        matrix: int = BT601,
    ) -> None:
        self._settings = size_hw, bitrate_kbps, codec, matrix
        self._codec = codec
        self._encoder = _Launched(max(1, round(fps)), *self._settings)
        self._successor: _Launched | None = None
        self._second_pts: int | None = None
        self._frames = 0

    def encode(self, picture: Picture, pts: int) -> tuple[bytes, bool]:
        self._follow_rate(pts)
        data = self._encoder.encode(picture)
        return data, is_key(self._codec, data)

    def close(self) -> None:
        self._encoder.close()
        if self._successor:
            self._successor.close()

    def _follow_rate(self, pts: int) -> None:
        if self._second_pts is None:
            self._second_pts = pts
            return
        self._frames += 1
        if pts - self._second_pts < TICKS_PER_S:
            return
        rate = max(1, round(self._frames * TICKS_PER_S / (pts - self._second_pts)))
        self._second_pts, self._frames = pts, 0
        # A successor loads for a second before it is needed, so the video does not stall.
        successor, self._successor = self._successor, None
        if successor and successor.suits(rate):
            self._encoder, successor = successor, self._encoder
        if successor:
            successor.close()
        if not self._encoder.suits(rate):
            self._successor = _Launched(rate, *self._settings)


class _Launched:
    def __init__(
        self, rate: int, size_hw: tuple[int, int], bitrate_kbps: int, codec: str, matrix: int
    ) -> None:
        self._rate, self._coding = rate, Coding(matrix)
        name, extra = ("h265", "") if codec == "hevc" else ("h264", " poc-type=2")
        # Half a second, as in software, in the bytes that NVIDIA's headers give as the unit.
        rates = {"bit_per_s": bitrate_kbps * 1000, "buffer": bitrate_kbps * 1000 // 8 // 2}
        encoder = _ENCODER.format(codec=name, fps=rate, extra=extra, **rates)
        pipeline = (
            "fdsrc blocksize=1048576 ! rawvideoparse format=i420 "
            f"colorimetry=bt{709 if matrix == BT709 else 601} "
            f"width={size_hw[1]} height={size_hw[0]} framerate={rate}/1 ! {encoder} ! "
            f"video/x-{name},stream-format=byte-stream,alignment=au ! multipartmux ! "
            "fdsink sync=false"
        )
        # A socket, unlike a pipe, times out. NVIDIA's plugins print to stdout, so it is not that.
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                ["gst-launch-1.0", "-q", *pipeline.split(), f"fd={theirs.fileno()}"],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._socket.settimeout(_START_TIMEOUT_S)
        self._replies = self._socket.makefile("rb")
        self._listener = Thread(target=self._log_complaints, name="encoder-log", daemon=True)
        self._listener.start()

    def suits(self, rate: int) -> bool:
        return 1 / _RATE_TOLERANCE <= rate / self._rate <= _RATE_TOLERANCE

    def encode(self, picture: Picture) -> bytes:
        for plane in picture.yuv(self._coding)[:3]:
            self._socket.sendall(np.ascontiguousarray(plane).data)
        while not (line := self._replies.readline()).startswith(b"Content-Length:"):
            if not line:
                raise OSError("gst-launch-1.0 exited")
        self._replies.readline()
        data = self._replies.read(int(line.partition(b":")[2]))
        self._socket.settimeout(_FRAME_TIMEOUT_S)
        return data

    def close(self) -> None:
        self._replies.close()
        self._socket.close()
        self._process.kill()
        self._process.wait()
        self._listener.join(_FRAME_TIMEOUT_S)

    def _log_complaints(self) -> None:
        assert self._process.stdout
        count = 0
        with self._process.stdout as lines:
            for line in lines:
                text = line.decode(errors="replace").strip()
                if _COMPLAINT.search(text) and (count := count + 1) <= _MOST_COMPLAINTS:
                    logger.warning("the hardware encoder says: %s", text)
