"""Time `damenet stream` itself: from file to file, and from a live camera to a ground station."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from select import select
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed.stopwatch import laps_s

FPS = 30
_CAMERA = {"preset": "veryfast", "tune": "zerolatency", "g": str(FPS), "b": "4M"}
_COMMAND = (sys.executable, "-m", "damenet", "stream")
_START_S = 120.0


@dataclass(frozen=True)
class FileRun:
    work: str
    """A tier, or `bypass`."""
    backend: str
    size_hw: tuple[int, int]
    frames: int
    fps: float | None
    """Less the time that the same command takes for one frame. None if that left nothing."""
    peak_memory_mb: float


@dataclass(frozen=True)
class LiveRun:
    backend: str
    size_hw: tuple[int, int]
    """At which the frames were restored."""
    frames: int
    fps: float
    video_share: float
    """Of all the frames that came out, from the very first."""
    latency_p50_ms: float
    latency_p95_ms: float


def run_file(
    work: str, backend: str, flags: Sequence[str], frames: Sequence[Frame], count: int
) -> FileRun:
    """Call this in a fresh process: the system keeps one peak for all of a process's children."""
    if sys.platform != "linux":
        raise DamenetError("peak memory is read on Linux only")
    import resource

    with TemporaryDirectory() as name:
        clip, telemetry = _written(Path(name, "in.mp4"), frames, count), Path(name, "out.jsonl")
        flags = [f"--input={clip}", *flags]
        whole_s = _command_s([*flags, f"--output={name}/out.mp4", f"--telemetry={telemetry}"])
        start_s = _command_s([*flags, f"--output={name}/one.mp4", "--max-frames=1"])
        if any((line["tier"] or line["mode"]) != work for line in _lines(telemetry)):
            raise DamenetError(f"not every frame was on {work}")
    fps = (count - 1) / (whole_s - start_s) if whole_s > start_s else None
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return FileRun(work, backend, frames[0].shape[:2], count, fps, peak_mb)


def run_live(
    backend: str,
    flags: Sequence[str],
    frames: Sequence[Frame],
    size_hw: tuple[int, int],
    seconds: float,
) -> LiveRun:
    """A camera sends H.264 over UDP, and the command sends RTP on. Both stay on this machine."""
    with TemporaryDirectory() as name, socket.socket(type=socket.SOCK_DGRAM) as station:
        clip, telemetry = _written(Path(name, "in.ts"), frames, FPS), Path(name, "out.jsonl")
        station.bind(("127.0.0.1", 0))
        with socket.socket(type=socket.SOCK_DGRAM) as spare:
            spare.bind(("127.0.0.1", 0))
            camera, log = f"udp://127.0.0.1:{spare.getsockname()[1]}", Path(name, "log")
        command = [*_COMMAND, f"--input={camera}", f"--telemetry={telemetry}", *flags]
        command += [f"--output=rtp://127.0.0.1:{station.getsockname()[1]}"]
        command += [f"--size={size_hw[1]}x{size_hw[0]}"]
        with log.open("wb") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as process:
            try:
                first_s = None
                for now_s in _played(clip, camera):
                    first_s = first_s or (now_s if select([station], [], [], 0)[0] else None)
                    if process.poll() is not None or (not first_s and now_s > _START_S):
                        raise DamenetError(f"the live stream gave out: {_last(log.read_bytes())}")
                    if first_s and now_s - first_s >= seconds:
                        break
            finally:
                process.terminate()
        lines = _lines(telemetry)
    if len(lines) < 2:
        raise DamenetError("too few frames came out: give more --seconds")
    fps = (len(lines) - 1) / (lines[-1]["time"] - lines[0]["time"])
    share = sum(line["tier"] == "video" for line in lines) / len(lines)
    latencies_ms = np.percentile([line["latency_ms"] for line in lines], [50, 95]).tolist()
    return LiveRun(backend, size_hw, len(lines), fps, share, *latencies_ms)


def _played(clip: Path, url: str) -> Iterator[float]:
    """Send the clip over and over, at its own rate. Gives the seconds so far after each frame."""
    with av.open(str(clip)) as source, av.open(f"{url}?pkt_size=1316", "w", "mpegts") as link:
        stream = link.add_stream_from_template(source.streams.video[0])
        frames, start_s = [bytes(each) for each in source.demux() if each.size], time.monotonic()
        for index, data in enumerate(cycle(frames), 1):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, FPS)
            packet.pts = packet.dts = index
            time.sleep(max(0.0, start_s + index / FPS - time.monotonic()))
            link.mux(packet)
            yield time.monotonic() - start_s


def _written(path: Path, frames: Sequence[Frame], count: int) -> Path:
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", FPS, _CAMERA)
        video.height, video.width = (side // 2 * 2 for side in frames[0].shape[:2])
        for frame in islice(cycle(frames), count):
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(video.encode(None))
    return path


def _command_s(flags: Sequence[str]) -> float:
    try:
        return next(
            laps_s(lambda: subprocess.run([*_COMMAND, *flags], capture_output=True, check=True))
        )
    except subprocess.CalledProcessError as error:
        raise DamenetError(
            f"it ended with status {error.returncode}: {_last(error.stderr)}"
        ) from error


def _last(log: bytes) -> str:
    return log.decode(errors="replace").strip().rpartition("\n")[2]


def _lines(telemetry: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in telemetry.read_bytes().splitlines()]
