"""Measure harm and flicker on a clean clip, through `Restorer.stream`.

The clip is streamed as it is, to count the frames left alone, and then once for each task with a
steady degradation added, to compare the jumps in mean luma with the clean clip's.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from damenet import DamenetError, Restorer
from damenet.cli import values
from damenet.core.frames import Frame
from damenet.evaluation.quality.scores import HARMLESS_DB
from damenet.evaluation.results import prepare_json, write_json
from damenet.evaluation.tables import text_table
from damenet.mdur.degrade import degrade
from damenet.mdur.metrics import luma, psnr
from damenet.mdur.tasks import Task, task_name
from damenet.runtime.capture import Capture

FORMAT_VERSION = 1
ALLOWANCE_LEVELS = 0.5


@dataclass(frozen=True)
class Jumps:
    """Changes of mean luma from one frame to the next, in levels."""

    mean: float
    largest: float


@dataclass(frozen=True)
class Pass:
    frames: int
    untouched: float
    harmless: float
    """The share of frames untouched or above 40 dB, against the frames that went in."""
    mask_changes: int
    faults: int
    clean_jumps: Jumps
    output_jumps: Jumps
    largest_excess: float
    """The most by which a jump passes the clean clip's between the same two frames."""


@dataclass(frozen=True)
class Steadiness:
    format_version: int
    clip: str
    seed: int
    passes: dict[str, Pass]


class _SteadyDraws(np.random.Generator):
    """Draws the same strengths for every frame, but new grain, drops and flakes."""

    def __init__(self, seed: int, index: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._fresh = np.random.default_rng([seed, index])

    def random(self, size: Any = None, *more: Any) -> Any:  # type: ignore[override]
        return super().random() if size is None else self._fresh.random(size, *more)

    def standard_normal(self, *arguments: Any) -> Any:  # type: ignore[override]
        return self._fresh.standard_normal(*arguments)


def steadily_degraded(frame_bgr: Frame, task: Task, seed: int, index: int) -> Frame:
    return degrade(frame_bgr, task, _SteadyDraws(seed, index)).frame if task else frame_bgr


def stream_pass(restorer: Restorer, captures: Iterable[Capture], task: Task, seed: int) -> Pass:
    clean_lumas, output_lumas = [], []
    last_mask: Task | None = None
    untouched = harmless = mask_changes = faults = 0

    def degraded() -> Iterator[Capture]:
        for capture in captures:
            clean_lumas.append(_mean_luma(capture.frame))
            yield replace(
                capture, picture=steadily_degraded(capture.frame, task, seed, capture.index)
            )

    for result in tqdm(restorer.stream(degraded()), task_name(task), unit="frame", disable=None):
        output_lumas.append(_mean_luma(result.frame))
        same = np.array_equal(result.frame, result.raw)
        untouched += same
        harmless += same or psnr(result.frame, result.raw) > HARMLESS_DB
        faults += result.mode == "fault"
        mask_changes += last_mask not in (None, result.active)
        last_mask = result.active
    if (frames := len(output_lumas)) < 2:
        raise DamenetError("a jump needs two frames: give a longer clip")
    clean, output = np.abs(np.diff(clean_lumas)), np.abs(np.diff(output_lumas))
    return Pass(
        frames,
        untouched / frames,
        harmless / frames,
        mask_changes,
        faults,
        Jumps(float(clean.mean()), float(clean.max())),
        Jumps(float(output.mean()), float(output.max())),
        float((output - clean).max()),
    )


def _mean_luma(frame_bgr: Frame) -> float:
    return float(luma(np.reshape(cv2.mean(frame_bgr)[:3], (1, 1, 3))).item())


def _table(passes: dict[str, Pass]) -> str:
    header = [
        "added",
        "frames",
        "untouched",
        f"or > {HARMLESS_DB:.0f} dB",
        "mask changes",
        "faults",
    ]
    header += ["clean jump", "output jump", "largest excess", "steady"]
    rows = [
        [
            name,
            str(found.frames),
            f"{found.untouched:.1%}",
            f"{found.harmless:.1%}",
            str(found.mask_changes),
            str(found.faults),
            *(f"{j.mean:.2f} / {j.largest:.2f}" for j in (found.clean_jumps, found.output_jumps)),
            f"{found.largest_excess:.2f}",
            "yes"
            if found.output_jumps.largest <= found.clean_jumps.largest + ALLOWANCE_LEVELS
            else "NO",
        ]
        for name, found in passes.items()
    ]
    return (
        f"{text_table(header, rows)}\n"
        "Jumps are mean / largest, in levels of mean luma. Steady: the "
        f"largest is at most the clean clip's plus {ALLOWANCE_LEVELS}."
    )


def main(argv: Sequence[str] | None = None) -> None:
    from damenet import open_source

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("clip", type=Path)
    add("--model", type=Path, metavar="BUNDLE", help="default: the shipped model")
    add("--tasks", type=values.tasks, default="clean,rain+haze,low+noise", help="%(default)s")
    add("--max-frames", type=values.count, metavar="N")
    add("--seed", type=values.seed, default=0)
    add("--output", type=Path, metavar="FILE.json")
    arguments = parser.parse_args(argv)
    if not arguments.clip.is_file():
        raise DamenetError(f"{arguments.clip} is not a file")
    if arguments.output:
        prepare_json(arguments.output)
    passes = {}
    with Restorer(arguments.model) as restorer:
        for task in arguments.tasks:
            with open_source(arguments.clip) as source:
                captures = islice(source, arguments.max_frames)
                passes[task_name(task)] = stream_pass(restorer, captures, task, arguments.seed)
    print(_table(passes))
    if arguments.output:
        results = Steadiness(FORMAT_VERSION, str(arguments.clip), arguments.seed, passes)
        write_json(results, arguments.output)


if __name__ == "__main__":
    try:
        main()
    except (DamenetError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
