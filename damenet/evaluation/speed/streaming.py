"""What a stream costs beside the model: decoding, encoding, and the whole command's memory."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import av
import numpy as np

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed.stopwatch import WARM_UP_FRAMES, Budget, Timing, measure, timed
from damenet.evaluation.speed.tiers import switches
from damenet.runtime.capture import NOMINAL_FPS, Capture
from damenet.runtime.model import Tier
from damenet.runtime.sinks.encoder import LIVE_BITRATE_KBPS
from damenet.runtime.sinks.h264 import X264
from damenet.runtime.sinks.timeline import TICKS_PER_S
from damenet.runtime.sources import open_source

FRAMES_FOR_A_RATE = 10


@dataclass(frozen=True)
class StreamRun:
    backend: str
    size_hw: tuple[int, int]
    frames: int
    restored_frames: int
    peak_memory_mb: float
    tier: str = "auto"
    """Or `bypass`."""
    fps: float | None = None
    """Less the time that the same command takes for one frame. None if too few were timed."""


def time_video(frame_bgr: Frame, budget: Budget) -> Timing:
    """Decode H.264 from a file, and encode it in software as for a live output."""
    with TemporaryDirectory() as name:
        clip = Path(name, "in.mp4")
        size_hw = _write_pan(clip, frame_bgr, WARM_UP_FRAMES + budget.frames)
        encoder = X264(size_hw, NOMINAL_FPS, True, LIVE_BITRATE_KBPS)
        with open_source(clip) as source, closing(encoder):
            captures = iter(source)
            return measure((_video_lap(captures, encoder) for _ in count()), budget)


def _video_lap(captures: Iterator[Capture], encoder: X264) -> dict[str, float]:
    capture, decode_s = timed(lambda: next(captures))
    _, encode_s = timed(lambda: encoder.encode(capture.frame, round(capture.time * TICKS_PER_S)))
    return {"decode": decode_s, "encode": encode_s}


def run_stream(
    bundle: Path,
    backend: str,
    frame_bgr: Frame,
    frames: int,
    tier: Tier | Literal["auto", "bypass"] = "auto",
) -> StreamRun:
    """Call this in a fresh process: the system keeps one peak for all of a process's children."""
    if sys.platform != "linux":
        raise DamenetError("peak memory is read on Linux only")
    import resource

    with TemporaryDirectory() as name:
        clip, telemetry = Path(name, "in.mp4"), Path(name, "out.jsonl")
        _write_pan(clip, frame_bgr, frames)
        flags = [f"--input={clip}", f"--model={bundle}", f"--backend={backend}", *_flags(tier)]
        whole = [f"--output={Path(name, 'out.mp4')}", f"--telemetry={telemetry}"]
        fps, whole_s = None, _command_s([*flags, *whole])
        modes = [json.loads(line)["mode"] for line in telemetry.read_bytes().splitlines()]
        if tier != "auto" and frames >= FRAMES_FOR_A_RATE:
            start_s = _command_s([*flags, f"--output={Path(name, 'one.mp4')}", "--max-frames=1"])
            fps = (len(modes) - 1) / (whole_s - start_s) if whole_s > start_s else None
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    size_hw, restored = frame_bgr.shape[:2], modes.count("restored")
    return StreamRun(backend, size_hw, len(modes), restored, peak_mb, tier, fps)


def _command_s(flags: list[str]) -> float:
    command = [sys.executable, "-m", "damenet", "stream", *flags]
    done, seconds = timed(
        lambda: subprocess.run(command, capture_output=True, text=True, errors="replace")
    )
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise DamenetError(f"it ended with status {done.returncode}: {last_line}")
    return seconds


def _flags(tier: Tier | Literal["auto", "bypass"]) -> list[str]:
    if tier == "auto":
        return []
    if tier == "bypass":
        return ["--bypass"]
    return [f"--tier={tier}", *(f"--factor={f}={switch}" for f, switch in switches(tier).items())]


def _write_pan(path: Path, frame_bgr: Frame, frames: int) -> tuple[int, int]:
    """Returns the clip's size, whose sides H.264 needs to be even."""
    height, width = (side // 2 * 2 for side in frame_bgr.shape[:2])
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", NOMINAL_FPS, {"preset": "ultrafast"})
        video.height, video.width = height, width
        for index in range(frames):
            picture = av.VideoFrame.from_ndarray(np.roll(frame_bgr, 2 * index, 1), "bgr24")
            container.mux(video.encode(picture))
        container.mux(video.encode(None))
    return height, width
