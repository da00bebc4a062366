"""The delay of `damenet stream`, from an RTSP frame's first byte in to its last RTP packet out."""

import json
import subprocess
import sys
import time
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed.loopback import LEAST_SIZE_HW, Camera, GroundStation, number_of

LOOP_FRAMES = 120
"""Four seconds. A longer delay than that could not be told from a shorter one."""
WARM_UP_S = 3.0
_SILENCE_S = 120.0


class Sighting(NamedTuple):
    """One frame as the ground station got it."""

    number: int
    came_s: float
    """Since the first frame came."""
    delay_ms: float
    level: float
    """The mean of its pixels, 0 to 255."""


@dataclass(frozen=True)
class LiveRun:
    sightings: list[Sighting]
    telemetry: list[dict[str, Any]]


def measure_delay(
    frame_bgr: Frame, seconds: float = 5.0, flags: Sequence[str] = ("--bypass",)
) -> list[float]:
    """The delay in ms of each frame that came out, in a pan over `frame_bgr` at 30 fps."""
    run = run_live(pan(frame_bgr), WARM_UP_S + seconds, flags)
    return [each.delay_ms for each in run.sightings if each.came_s >= WARM_UP_S]


def pan(frame_bgr: Frame) -> Iterator[Frame]:
    """There and back, so that the loop has no cut. The sides are made even, for H.264."""
    height, width = (side // 2 * 2 for side in frame_bgr.shape[:2])
    if height < LEAST_SIZE_HW[0] or width < LEAST_SIZE_HW[1]:
        raise DamenetError(f"a frame of {width}x{height} is too small to carry its number")
    for index in range(LOOP_FRAMES):
        yield np.roll(frame_bgr[:height, :width], 2 * min(index, LOOP_FRAMES - index), 1)


def run_live(frames_bgr: Iterable[Frame], seconds: float, flags: Sequence[str]) -> LiveRun:
    """Run the command between a camera that loops `frames_bgr` and a ground station."""
    with (
        TemporaryDirectory() as name,
        closing(Camera(frames_bgr)) as camera,
        closing(GroundStation()) as station,
    ):
        telemetry, log = Path(name, "out.jsonl"), Path(name, "log")
        command = [sys.executable, "-m", "damenet", "stream", f"--input={camera.url}"]
        command += [f"--output={station.url}", f"--telemetry={telemetry}", *flags]
        with log.open("wb") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as process:
            try:
                whole = _receive(station, process, seconds)
            finally:
                process.terminate()
        if not whole:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise DamenetError(f"the live stream gave out: {last_line}")
        lines = [json.loads(line) for line in telemetry.read_bytes().splitlines()]
        return LiveRun(list(_sightings(camera.sent, station.frames())), lines)


def _receive(station: GroundStation, process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    first_s, last_s = None, time.monotonic()
    while process.poll() is None and time.monotonic() - last_s < _SILENCE_S:
        if station.receive():
            last_s = time.monotonic()
            first_s = first_s or last_s
            if last_s - first_s >= seconds:
                return True
    return False


def _sightings(
    sent: list[tuple[float, int]], received: Iterable[tuple[float, Frame]]
) -> Iterator[Sighting]:
    first_s = None
    for came_s, frame_bgr in received:
        first_s, number = first_s or came_s, number_of(frame_bgr)
        earlier = sent[: bisect(sent, (came_s, 0))]
        left_s = next((time_s for time_s, each in reversed(earlier) if each == number), None)
        if left_s is None:
            raise DamenetError("a frame came back with its number unreadable")
        yield Sighting(number, came_s - first_s, 1000 * (came_s - left_s), float(frame_bgr.mean()))
