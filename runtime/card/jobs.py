"""List the clips and photos of several inputs, each with an output of its own that harms none."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from damenet.core.files import fitting_name, same_file
from damenet.core.photos import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from damenet.errors import DamenetError
from damenet.runtime.card.sidecars import Sidecars
from damenet.runtime.card.writer import MUXERS

# For a container that we do not write, the one that holds the most of what it can.
_NEAREST = dict.fromkeys([".mts", ".m2ts"], ".ts") | dict.fromkeys(
    [".3gp", ".h264", ".264", ".h265", ".265", ".hevc"], ".mp4"
)
_ELSEWHERE = "choose an output somewhere else"


class Job(NamedTuple):
    name: str
    """What telemetry calls it: its path below the input."""
    path: Path
    target: Path
    sidecars: tuple[Path, ...]

    @property
    def is_photo(self) -> bool:
        return self.path.suffix.lower() in PICTURE_SUFFIXES


class Jobs:
    """Each loop walks the folders anew, so that only one folder's names are ever in memory."""

    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        """`output` is a folder, or for one photo the file to write."""
        self.output = output
        self._sidecars_in = lru_cache(maxsize=1)(Sidecars.within)
        # `card/*` names the sidecars too.
        sidecars = {
            each for path in inputs if _is_media(path.name) for each in self._sidecars(path)
        }
        self._inputs = dict.fromkeys(_without_repeats([p for p in inputs if p not in sidecars]))
        self._several = len(inputs) > 1
        self._folders = [path for path in self._inputs if _is_folder(path)]
        self._linked: set[tuple[int, int]] = set()

    def __iter__(self) -> Iterator[Job]:
        if not self._several:
            (path,) = self._inputs
            if self._folders:
                yield from _walk(path, self.output, Path())
            else:
                yield Job(path.name, path, self.output, self._sidecars(path))
            return
        places = dict(zip(self._inputs, _places(list(self._inputs)), strict=True))
        namer = _Namer([self.output / place for place in places.values()])
        for path, place in places.items():
            target = namer.target(self.output / place, _is_folder(path))
            if _is_folder(path):
                yield from _walk(path, target, place)
            else:
                yield Job(place.as_posix(), path, target, self._sidecars(path))

    def refuse_overwriting(self) -> None:
        """Compares files by identity, which sees through links and a case-blind memory card."""
        for folder in self._folders:
            if _is_within(folder, self.output):
                raise DamenetError(
                    f"the output {self.output} is the input or holds it: {_ELSEWHERE}"
                )
        self._refuse_inside(self.output)
        for job in self:  # a file of a folder that has one name is safe where it is
            for path in (job.path, *job.sidecars):
                with suppress(OSError):
                    if job.path in self._inputs or path.is_symlink() or path.stat().st_nlink > 1:
                        self._linked.add(_identity(path))
        checked = None
        for job in self:
            if job.target.parent != checked:
                self._refuse_inside(checked := job.target.parent)
            if self.holds(job.target):
                raise DamenetError(
                    f"the output {job.target} is an input, and would be lost: {_ELSEWHERE}"
                )

    def holds(self, path: Path) -> bool:
        """Whether `path` leads to an input. Ask after `refuse_overwriting`."""
        real = _real(path)
        return os.path.exists(real) and (  # noqa: PTH110 (Path.exists raises on a long name)
            _identity(real) in self._linked or any(_is_within(real, f) for f in self._folders)
        )

    def _sidecars(self, path: Path) -> tuple[Path, ...]:
        return self._sidecars_in(path.parent).of(path)

    def _refuse_inside(self, output: Path) -> None:
        for folder in self._folders:
            if _is_within(output, folder):
                raise DamenetError(
                    f"the output {output} lies inside the input {folder}: {_ELSEWHERE}"
                )


class _Namer:
    """Keeps each name where it can. `wanted` are all the outputs that may meet, as first named."""

    def __init__(self, wanted: Sequence[Path]) -> None:
        self._taken = {_folded(path) for path in wanted}
        self._stems = Counter(_folded(p.with_suffix("")) for p in wanted if not _is_photo(p.name))
        self._given: dict[str, list[str]] = {}

    def target(self, wanted: Path, is_folder: bool) -> Path:
        target, suffix = wanted, wanted.suffix.lower()
        if not (is_folder or suffix in PICTURE_SUFFIXES or suffix in MUXERS):
            shares_stem = self._stems[_folded(wanted.with_suffix(""))] > 1
            stem = wanted.name if shares_stem else wanted.stem
            target = self._unused(wanted.parent, stem, _NEAREST.get(suffix, ".mkv"))
        # On a disk that is blind to case, a.jpg is the A.JPG that was written before it.
        alike = self._given.setdefault(_folded(target), [])
        if any(same_file(target, Path(earlier)) for earlier in alike):
            return self._unused(target.parent, target.stem, target.suffix)
        alike.append(str(target))
        return target

    def _unused(self, folder: Path, stem: str, suffix: str) -> Path:
        names = (fitting_name(stem, f"-{n}{suffix}" if n > 1 else suffix) for n in count(1))
        path = next(folder / name for name in names if _folded(folder / name) not in self._taken)
        self._taken.add(_folded(path))
        return path


def _walk(folder: Path, output: Path, place: Path) -> Iterator[Job]:
    """Hidden names and linked folders are left out, as is a folder that cannot be read."""
    try:
        with os.scandir(folder) as entries:
            listed = sorted(
                (entry.name, entry.is_dir(follow_symlinks=False))
                for entry in entries
                if not entry.name.startswith(".")
            )
    except OSError:
        return
    sidecars = Sidecars(folder, [name for name, _ in listed])
    listed = [(name, is_folder) for name, is_folder in listed if is_folder or _is_media(name)]
    namer = _Namer([output / name for name, _ in listed])
    for name, is_folder in listed:
        path = folder / name
        if is_folder:
            yield from _walk(path, namer.target(output / name, True), place / name)
        elif os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises where it may not look)
            target = namer.target(output / name, False)
            yield Job((place / name).as_posix(), path, target, sidecars.of(path))


def _without_repeats(inputs: Sequence[Path]) -> list[Path]:
    """An input that is given twice, or inside a folder that is given too, is restored once."""
    by_place = {_located(path): path for path in inputs}
    folders = {place for place in by_place if _is_folder(place)}
    return [path for place, path in by_place.items() if folders.isdisjoint(place.parents)]


def _places(inputs: Sequence[Path]) -> list[Path]:
    """Each input's own name, or if two from different folders are alike, its path among them."""
    located = [_located(path) for path in inputs]
    alike = {(path.name.partition(".")[0].casefold(), path.parent) for path in located}
    if len(alike) == len({name for name, _ in alike}):
        return [Path(path.name) for path in located]
    return [path.relative_to(os.path.commonpath(located)) for path in located]


def _located(path: Path) -> Path:
    """Absolute. A link to a file keeps its own name."""
    return _real(path) if _is_folder(path) else _real(path.parent) / path.name


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a long name)


def _is_media(name: str) -> bool:
    return _is_photo(name) or Path(name).suffix.lower() in VIDEO_SUFFIXES


def _is_photo(name: str) -> bool:
    return Path(name).suffix.lower() in PICTURE_SUFFIXES


def _folded(path: Path) -> str:
    return str(path).casefold()


def _is_within(path: Path, folder: Path) -> bool:
    real, folder = _real(path), _real(folder)
    return any(same_file(each, folder) for each in (real, *real.parents))


def _real(path: Path) -> Path:
    """Where `path` will lead once its folders are made: `new/../a.jpg` is `a.jpg`."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
