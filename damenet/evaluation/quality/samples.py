"""The pictures to score, made from clean photos or read from paired folders, one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from damenet.core.frames import Frame
from damenet.core.photos import Photo, check_photos, find_photos
from damenet.errors import DamenetError
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.pairs import Pair, find_pairs, is_paired
from damenet.mdur.tasks import CLEAN, TASKS, Task, task_name

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    photo_index: int
    task: Task | None
    """None where the factors are unknown."""
    degraded: Frame
    clean: Frame


class Samples:
    """Checks every file when it is made, and holds one photo at a time when it is iterated."""

    def __init__(
        self, source: Path, seed: int = 0, tasks: Sequence[Task] = (), max_photos: int | None = None
    ) -> None:
        self.source = source
        self.seed = None if is_paired(source) else seed
        """None for paired folders, which are degraded already."""
        self._made = tuple(dict.fromkeys(tasks)) or TASKS
        self._pairs: dict[Photo, list[Pair]] = {}
        if self.seed is None:
            self._made = (CLEAN,) if CLEAN in self._made else ()
            self._pairs = _pairs_by_clean(source, tasks)
            photos = sorted(self._pairs, key=lambda photo: photo.path)
        else:
            photos = find_photos(source)
        self.photos = evenly_spread(photos, max_photos)
        pairs = [pair for photo in self.photos for pair in self._pairs.get(photo, ())]
        for pair in pairs:
            pair.check_size()
        check_photos([*self.photos, *(pair.degraded for pair in pairs)])
        self.is_benchmark = all(pair.task is not None for pair in pairs)
        """False for plain pairs, whose factors are unknown."""
        self._count = len(self.photos) * len(self._made) + len(pairs)

    @property
    def has_clean(self) -> bool:
        """Whether each clean photo is a sample too."""
        return CLEAN in self._made

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sample]:
        for index, photo in enumerate(self.photos):
            clean = photo.read()
            for task in self._made:
                degraded = benchmark_frame(clean, task, photo.name, self.seed or 0)
                yield Sample(photo.name, index, task, degraded, clean)
            for pair in self._pairs.get(photo, ()):
                yield Sample(photo.name, index, pair.task, *pair.read())


def evenly_spread(items: list[T], limit: int | None) -> list[T]:
    """At most `limit` items from all along the list: the first few would be one site's."""
    if limit is None or limit >= len(items):
        return items
    return [items[index * len(items) // limit] for index in range(limit)]


def _pairs_by_clean(source: Path, tasks: Sequence[Task]) -> dict[Photo, list[Pair]]:
    pairs = find_pairs(source)
    present = {CLEAN, *(pair.task for pair in pairs)}
    for task in tasks:
        if task not in present:
            raise DamenetError(f"{source} has no folder for {task_name(task)}: check --tasks")
    grouped: dict[Photo, list[Pair]] = {}
    for pair in pairs:
        if not tasks or pair.task in tasks:
            grouped.setdefault(pair.clean, []).append(pair)
        elif CLEAN in tasks:
            grouped.setdefault(pair.clean, [])
    return grouped
