"""Timing frame after frame, in a process whose peak memory is the workload's alone."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from damenet.core.memory import keep_frame_buffers
from damenet.errors import DamenetError

T = TypeVar("T")

_WARM_UP_FRAMES = 3
_WARM_UP_S = 2.0


@dataclass(frozen=True)
class Budget:
    """Timing ends at whichever limit comes first."""

    frames: int
    seconds: float


@dataclass(frozen=True)
class Timing:
    frames: int
    mean_ms: float
    p50_ms: float
    p99_ms: float
    peak_memory_mb: float | None
    """None where the system has no /proc to ask."""


def laps_s(
    work: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> Iterator[float]:
    while True:
        start = clock()
        work()
        yield clock() - start


def measure(laps: Iterator[float], budget: Budget) -> Timing:
    """The first frames fill caches, and are not counted."""
    _take(laps, Budget(_WARM_UP_FRAMES, _WARM_UP_S))
    times_ms = 1000 * np.array(_take(laps, budget))
    p50_ms, p99_ms = np.percentile(times_ms, [50, 99]).tolist()
    return Timing(len(times_ms), float(times_ms.mean()), p50_ms, p99_ms, peak_memory_mb())


def in_own_process(work: Callable[[], T]) -> T:
    """`work` must be picklable. The process is spawned, as a fork would inherit our memory."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _as_a_command) as pool:
        try:
            return pool.submit(work).result()
        except BrokenProcessPool as error:
            raise DamenetError("its process died, perhaps for lack of memory") from error


def _as_a_command() -> None:
    cv2.setNumThreads(usable_cores())
    keep_frame_buffers()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory_mb() -> float | None:
    # getrusage would report the parent's peak, which survives exec.
    status = Path("/proc/self/status")
    found = re.search(rb"VmHWM:\s*(\d+)", status.read_bytes()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else None


def _take(laps: Iterator[float], budget: Budget) -> list[float]:
    taken = [next(laps)]
    while len(taken) < budget.frames and sum(taken) < budget.seconds:
        taken.append(next(laps))
    return taken
