"""The results on clips. `scores.json` holds exactly these fields."""

from dataclasses import dataclass
from statistics import fmean

from damenet.evaluation.quality.scores import ModelFacts
from damenet.evaluation.tables import cell, text_table

INPUT, RESTORED, BESIDE = "input", "restored", "beside"
"""With FFmpeg's filters, these name the methods."""


@dataclass(frozen=True)
class ClipRow:
    """One clip under one task."""

    clip: str
    task: str
    frames: int
    psnr_db: dict[str, float]
    """For each method, the mean over the frames."""
    active: tuple[str, ...]
    """What was being removed in the last frame."""

    def gain_db(self, method: str = RESTORED) -> float:
        return self.psnr_db[method] - self.psnr_db[INPUT]


@dataclass(frozen=True)
class TargetRow:
    sightings: int
    kept: dict[str, float]
    """For each method, the mean share of the contrast that is left."""


@dataclass(frozen=True)
class CleanClip:
    clip: str
    frames: int
    untouched: int
    harmed: int
    named: tuple[str, ...]
    """Every factor that was being removed at some time."""


@dataclass(frozen=True)
class ClipScores:
    format_version: int
    model: ModelFacts
    beside: str | None
    input: str
    seed: int
    frames: int
    crop_hw: tuple[int, int] | None
    gains_db: dict[str, dict[str, float]]
    """For each task and method, the mean over the clips."""
    clips: list[ClipRow]
    targets: dict[str, dict[str, TargetRow]]
    """For each task and kind of target."""
    clean: list[CleanClip]
    faults: int

    @property
    def methods(self) -> list[str]:
        return list(self.clips[0].psnr_db)[1:] if self.clips else []

    @property
    def worse(self) -> list[ClipRow]:
        return [row for row in self.clips if row.gain_db() < 0]

    def weakest(self, task: str) -> tuple[str, float]:
        """The kind of target that keeps least, and how much."""
        kept = {kind: row.kept[RESTORED] for kind, row in self.targets[task].items()}
        return min(kept.items(), key=lambda item: item[1])

    def mean_kept(self, task: str, method: str) -> float:
        return fmean(row.kept[method] for row in self.targets[task].values())


def clip_tables(scores: ClipScores) -> str:
    methods, parts = scores.methods, []
    if scores.clips:
        by_clip = [
            [
                f"{row.task}, {row.clip}",
                f"{row.psnr_db[INPUT]:.2f}",
                *(f"{row.gain_db(method):+.2f}" for method in methods),
                "+".join(row.active) or "nothing",
            ]
            for row in scores.clips
        ]
        by_task = [
            [task, *(f"{gain:+.2f}" for gain in gains.values())]
            for task, gains in scores.gains_db.items()
        ]
        parts += [
            "The input's luma PSNR, and each method's gain, in dB."
            + (f" Beside is {scores.beside}." if scores.beside else ""),
            text_table(["clip", INPUT, *methods, "named"], by_clip),
            text_table(["task", *methods], by_task),
            f"{len(scores.worse)} of {len(scores.clips)} came out worse than they went in.",
        ]
    for task, kinds in scores.targets.items():
        rows = [
            [kind, *(cell(share, ".0%") for share in row.kept.values()), str(row.sightings)]
            for kind, row in kinds.items()
        ]
        kind, least = scores.weakest(task)
        parts += [
            text_table([f"contrast kept in {task}", INPUT, *methods, "sightings"], rows),
            f"In {task}: {scores.mean_kept(task, RESTORED):.0%} on average, and {least:.0%} for "
            f"the weakest, {kind}.",
        ]
    if scores.clean:
        rows = [
            [row.clip, *map(str, (row.frames, row.untouched, row.harmed)), "+".join(row.named)]
            for row in scores.clean
        ]
        parts.append(text_table(["clean clip", "frames", "untouched", "harmed", "named"], rows))
    if scores.faults:
        parts.append(f"Faults: {scores.faults}. Those frames are scored as they came in.")
    return "\n\n".join(parts)
