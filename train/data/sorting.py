"""Read a user's video once, and sort its shots into good weather, bad weather and left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from damenet.core.factors import FACTORS
from damenet.core.frames import Frame
from damenet.core.photos import MIN_PHOTO_SIDE
from damenet.core.video import Video, VideoFrame
from damenet.errors import DamenetError
from damenet.mdur.tasks import MIXES, Task, parse_task, task_name
from damenet.train.data.shots import SHOT_FRAMES, Shot, grain_levels, window

Perceive = Callable[[Frame, Frame], Mapping[str, float]]
"""Each factor's score, from a frame and the one before it."""

_SURE = 0.8  # a wrong name would be taught, so a doubtful one is not taken
_GRAINY_LEVELS, _NAMED_GRAINY_LEVELS = 3.0, 1.5
_BLANK_LEVELS = 1.0
_JUDGED_HW = (704, 1280)
_EXCLUSIVE = (("rain", "snow"), ("low_light", "over_exposure"))


@dataclass
class SortedVideo:
    path: Path
    shots: list[Shot] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """How many shots, for each reason."""
    problem: str = ""
    """Why none of it is used."""
    sizes: dict[str, None] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.problem:
            return f"left out: {self.problem}"
        counts = Counter(task_name(shot.task) if shot.task else "good" for shot in self.shots)
        words = [f"{count} {name}" for name, count in counts.items()]
        words += [f"{count} left out as {reason}" for reason, count in self.left_out.items()]
        grains = [shot.grain for shot in self.shots]
        grain = f"; grain of {np.median(grains):.1f} levels" if grains else ""
        return f"{self.path} ({', '.join(self.sizes)}): {', '.join(words)}{grain}"


def sort_video(path: Path, perceive: Perceive | None) -> SortedVideo:
    """In a folder that is named for a task, such as `rain` or `clean`, it is taken to show that."""
    found = SortedVideo(path)
    try:
        for start, frames in _runs(path):
            sizes = dict.fromkeys("{1}x{0}".format(*frame.picture.size_hw) for frame in frames)
            found.sizes |= sizes
            shot = "changing size" if len(sizes) > 1 else _judged(path, start, frames, perceive)
            if isinstance(shot, str):
                found.left_out[shot] += 1
            else:
                found.shots.append(shot)
    except DamenetError as error:  # past the damage, a frame's number would not find it again
        return SortedVideo(path, problem=str(error))
    if not found.sizes:
        found.problem = f"{path} is too short: a shot is {SHOT_FRAMES} frames, and a run needs two"
    if 2 * sum("noise" in shot.task for shot in found.shots) > len(found.shots):
        found.shots = [_from_a_grainy_camera(shot) for shot in found.shots]
    return found


def _from_a_grainy_camera(shot: Shot) -> Shot:
    """Regular bands can align by chance and seem faint, and must not then be taught as clean."""
    task = tuple(factor for factor in FACTORS if factor in (*shot.task, "noise"))
    return replace(shot, task=task) if shot.grain >= _NAMED_GRAINY_LEVELS else shot


def _runs(path: Path) -> Iterator[tuple[int, list[VideoFrame]]]:
    with Video(path) as video:
        total = video.stream.frames or None
        with tqdm(video.frames(), "sorting", total, False, unit="frame", disable=None) as bar:
            frames, start = iter(bar), 0
            while len(run := list(islice(frames, SHOT_FRAMES))) == SHOT_FRAMES:
                yield start, run
                start += SHOT_FRAMES


def _judged(
    path: Path, start: int, frames: list[VideoFrame], perceive: Perceive | None
) -> Shot | str:
    """The shot, or the reason to leave it out."""
    earlier, frame, later = (frames[SHOT_FRAMES // 2 + index].bgr for index in (-1, 0, 1))
    if min(frame.shape[:2]) < MIN_PHOTO_SIDE:
        return f"under {MIN_PHOTO_SIDE} px a side"
    if frame[::4, ::4].std((0, 1)).max() < _BLANK_LEVELS:
        return "black or blank"
    grain = grain_levels(*window([earlier, frame, later], _JUDGED_HW))
    task = _named_by_folder(path)
    if task is None:
        task = _task(perceive(frame, earlier) if perceive else {}, grain)
    if "over_exposure" in task:
        return "over-exposed"
    return Shot(path, start, task, grain) if task in MIXES else "an impossible mix"


def _named_by_folder(path: Path) -> Task | None:
    try:
        return parse_task(path.absolute().parent.name)
    except DamenetError:
        return None


def _task(scores: Mapping[str, float], grain: float) -> Task:
    """Grain is measured, as a new kind is not named. Blur and blocks count as the camera's own."""
    named = {factor for factor, score in scores.items() if score >= _SURE} - {"blur", "artifact"}
    if grain < (_NAMED_GRAINY_LEVELS if "noise" in named else _GRAINY_LEVELS):
        named.discard("noise")
    else:
        named.add("noise")
    named -= {min(pair, key=scores.__getitem__) for pair in _EXCLUSIVE if named >= set(pair)}
    return tuple(factor for factor in FACTORS if factor in named)
