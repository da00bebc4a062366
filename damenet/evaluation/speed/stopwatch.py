"""Timing frame after frame, in a process whose peak memory is the workload's alone."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import cv2
import numpy as np

from damenet.errors import DamenetError

T = TypeVar("T")
Laps: TypeAlias = Iterable[Mapping[str, float]]
"""For each frame, the seconds that each stage took."""

TOTAL = "total"
WARM_UP_FRAMES = 3
_WARM_UP_S = 2.0


@dataclass(frozen=True)
class Budget:
    """Timing ends at whichever limit comes first."""

    frames: int
    seconds: float


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Timing:
    frames: int
    stages: dict[str, Latency]
    fps: float
    peak_memory_mb: float | None
    """None where the system has no /proc to ask."""


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measure(laps: Laps, budget: Budget) -> Timing:
    """Run the workload in this process. Its first frames fill caches, and are not counted."""
    remaining = iter(laps)
    _take(remaining, Budget(WARM_UP_FRAMES, _WARM_UP_S))
    counted = _take(remaining, budget)
    totals = [sum(lap.values()) for lap in counted]
    seconds = {stage: [lap[stage] for lap in counted] for stage in counted[0]} | {TOTAL: totals}
    stages = {
        stage: Latency(*(1000 * np.percentile(values, [50, 99])).tolist())
        for stage, values in seconds.items()
    }
    return Timing(len(counted), stages, len(counted) / sum(totals), peak_memory_mb())


def in_own_process(work: Callable[[], T]) -> T:
    """`work` must be picklable. The process is spawned, as a fork would inherit our memory."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, cv2.setNumThreads, (usable_cores(),)) as pool:
        try:
            return pool.submit(work).result()
        except BrokenProcessPool as error:
            raise DamenetError("its process died, perhaps for lack of memory") from error


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory_mb() -> float | None:
    # getrusage would report the parent's peak, which survives exec.
    status = Path("/proc/self/status")
    found = re.search(rb"VmHWM:\s*(\d+)", status.read_bytes()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else None


def _take(laps: Iterator[Mapping[str, float]], budget: Budget) -> list[Mapping[str, float]]:
    taken, elapsed_s = [], 0.0
    for lap in laps:
        taken.append(lap)
        elapsed_s += sum(lap.values())
        if len(taken) >= budget.frames or elapsed_s >= budget.seconds:
            break
    return taken
