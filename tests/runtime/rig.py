"""Videos to read, a camera on loopback, and `damenet stream` as a process."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from damenet.configs.stream import StreamConfig
from damenet.core.factors import FACTORS
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.outputs.outputs import Outputs
from damenet.runtime.live.outputs.plan import plan_outputs
from damenet.runtime.restorer import Result

ROOT = Path(__file__).parents[2]
EXACT = 0x42002  # swscale's flags for bilinear scaling that rounds exactly
PASSWORD = "s3cr3t#tail@x"


def needs(*programs):
    import pytest  # which would slow the start of every process that the tests launch

    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)} on PATH")


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.01)
    return value


def take(source, count, wanted=lambda _: True, timeout_s=60):
    """The next captures of a live source. It is closed if they never come."""
    alarm = threading.Timer(timeout_s, source.close)
    alarm.start()
    try:
        captures = list(itertools.islice(filter(wanted, source), count))
    finally:
        alarm.cancel()
    assert len(captures) == count, source.problem
    return captures


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_rtp_port():
    """An even one, with the next free for RTCP."""
    while True:
        port = free_port(socket.SOCK_DGRAM) // 2 * 2
        with ExitStack() as stack, suppress(OSError):
            for each in (port, port + 1):
                probe = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
                probe.bind(("127.0.0.1", each))
            return port


def numbered_frame(number, size_wh=(96, 64)):
    """Grey, at a level that survives compression and tells 32 frames apart."""
    return np.full((size_wh[1], size_wh[0], 3), 20 + 5 * (number % 32), np.uint8)


def frame_number(frame, gain=1.0):
    return round((float(np.median(frame)) / gain - 20) / 5)


def result_of(frame, index=0, time_s=0.0):
    return Result(frame, frame, dict.fromkeys(FACTORS, 0.0), (), "clean", index, time_s, 0.0, 0)


def write_video(path, frames, rate=30, pts=None, codec="libx264", **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(rate), {"crf": "10", **options})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuv444p" if stream.height % 2 or stream.width % 2 else "yuv420p"
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame = frame.reformat(format=stream.pix_fmt, interpolation=EXACT)
            frame.pts = pts[index] if pts else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_loop(path, codec="h264", frames=None, **options):
    """32 numbered frames as a camera codes them: a key every 8, and no B-frames."""
    frames = frames or [numbered_frame(n) for n in range(32)]
    options = {"g": "8", "bf": "0", "preset": "ultrafast"} | options
    if codec == "h265":
        options["x265-params"] = "log-level=none:open-gop=0:scenecut=0"
    return write_video(path, frames, codec=codec.replace("h", "libx"), **options)


def read_video(path):
    """The frames, their times, and the length that the file states."""
    with av.open(str(path)) as container:
        decoded = list(container.decode(video=0))
        frames = [frame.to_ndarray(format="bgr24", interpolation=EXACT) for frame in decoded]
        return frames, [frame.time for frame in decoded], (container.duration or 0) / 1e6


def read_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def live_outputs(fps=30.0, source=None, **settings):
    plan = plan_outputs(StreamConfig(**settings), True, None)
    return Outputs(
        plan, lambda result: result.picture, fps, True, settings.get("bitrate_kbps"), source
    )


def feed(outputs, times_s, frame_of=numbered_frame):
    """At the encoders' pace, so that a busy machine drops nothing."""
    for index, time_s in enumerate(times_s):
        outputs.write(result_of(frame_of(index), index, 1.7e9 + time_s))
        while any(each._items for each in outputs._encoders):
            time.sleep(0.001)


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


class PretendCamera(Source):
    """Live, with no device: numbered frames whose clock runs at 30 fps whatever the real pace."""

    name, live, fps = "pretend camera", True, 30.0

    def __init__(self, pause_s=0.02, size_wh=(96, 64)):
        self._pause_s, self._size_wh, self._closed = pause_s, size_wh, False

    def __iter__(self):
        started_s, index = time.time(), 0
        while not self._closed:
            yield Capture(numbered_frame(index, self._size_wh), index, started_s + index / 30)
            index += 1
            time.sleep(self._pause_s)

    def close(self):
        self._closed = True


def send_datagrams(port, datagrams, pause_s=0.002):
    """To a listener on loopback, once it is there."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", port))

        def is_heard():
            with suppress(ConnectionRefusedError):
                return sender.send(b"?") and sender.send(b"?")

        wait_until(is_heard)
        for data in datagrams:
            sender.send(data)
            time.sleep(pause_s)


def chunks(data, size=1316):
    return [data[at : at + size] for at in range(0, len(data), size)]


class Peer:
    """Programs on loopback that can go away and come back."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []

    def spawn(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = list(map(str, command))
        self._processes.append(subprocess.Popen(command, cwd=self._folder, **quiet))
        return self._processes[-1]

    def play(self, clip, *output, times=-1):
        """FFmpeg sends `clip` as it is, at its own pace."""
        loop = ("-stream_loop", -1 if times < 0 else times - 1)
        return self.spawn("ffmpeg", "-nostdin", "-re", *loop, "-i", clip, "-c", "copy", *output)

    def stall(self):
        """Fall silent with every socket still open."""
        self._processes[0].send_signal(signal.SIGSTOP)

    def kill(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self._processes.clear()


class MediaMtx(Peer):
    """Anyone may publish to `camera` and `spare`. All else takes the pilot's login."""

    def __init__(self, folder, transport="tcp"):
        super().__init__(folder)
        self.port, self.srt_port = free_port(), free_port(socket.SOCK_DGRAM)
        self.url = f"rtsp://pilot:{PASSWORD}@127.0.0.1:{self.port}/camera"
        self.transport = transport
        self._config = folder / f"mediamtx-{self.port}.yml"
        rtp_port = free_rtp_port()
        anything = [{"action": "read"}, {"action": "publish"}]
        settings = {
            **dict.fromkeys(["rtmp", "hls", "webrtc", "api", "metrics", "playback"], False),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": [transport],
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "srtAddress": f"127.0.0.1:{self.srt_port}",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish", "path": "~camera|spare"}]},
                {"user": "pilot", "pass": PASSWORD, "permissions": anything},
            ],
            "paths": {"camera": {}, "drone": {}, "spare": {}},
        }
        self._config.write_text(json.dumps(settings))

    def start(self):
        self.spawn("mediamtx", self._config)
        wait_until(self._is_listening)

    def publish(self, clip, times=-1):
        url = f"rtsp://127.0.0.1:{self.port}/camera"
        return self.play(clip, "-rtsp_transport", self.transport, "-f", "rtsp", url, times=times)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class RtspCamera(MediaMtx):
    """MediaMTX, with FFmpeg publishing a clip to it over and over."""

    def __init__(self, folder, clip, transport="tcp"):
        super().__init__(folder, transport)
        self._clip = clip

    def start(self):
        super().start()
        self.publish(self._clip)


class StreamProcess(subprocess.Popen):
    """`damenet stream` in `folder`, on the fake backend. See `launch` for `fake`."""

    def __init__(self, folder, *arguments, stdout=None, stderr=None, **fake):
        self._log_path = folder / "stream.log"
        command = [sys.executable, "-m", "tests.runtime.launch", json.dumps(fake)]
        with self._log_path.open("wb") as log:
            super().__init__(
                [*command, *map(str, arguments)],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stdout=stdout or log,
                stderr=stderr or log,
            )

    @property
    def log(self):
        return self._log_path.read_text()
