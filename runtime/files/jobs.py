"""List the clips and photos of several inputs, each with an output of its own that harms none."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from os.path import exists, isdir, isfile
from pathlib import Path
from typing import NamedTuple

from damenet.core.files import fitting_name, partial_path, real_path, same_file
from damenet.core.photos import MEDIA_SUFFIXES, PICTURE_SUFFIXES
from damenet.errors import DamenetError
from damenet.runtime.files.left_out import LeftOut, refuse_unsupported_picture
from damenet.runtime.files.sidecars import Sidecars, named_after
from damenet.runtime.live.recording.recorder import CONTAINERS

# ruff: noqa: PTH110, PTH112, PTH113 (Path's tests raise on a long name, and where they may not look)

# For a container that we do not write, the one that holds the most of what it can.
_NEAREST = dict.fromkeys([".mts", ".m2ts"], ".ts") | dict.fromkeys(
    [".3gp", ".h264", ".264", ".h265", ".265", ".hevc"], ".mp4"
)
_ELSEWHERE = "choose an output somewhere else"


class Job(NamedTuple):
    name: str
    """What telemetry calls it: its path below the input."""
    path: Path
    targets: tuple[Path, ...]
    """One, unless it is a clip given alone."""
    sidecars: tuple[Path, ...]
    is_photo: bool

    @property
    def copies(self) -> list[tuple[Path, Path]]:
        """Each sidecar, with where it goes beside each output that is no pipe or device."""
        files = [target for target in self.targets if isfile(target) or not exists(target)]
        return [(s, named_after(s, self.path, file)) for file in files for s in self.sidecars]


class Jobs:
    """Each loop walks the folders anew, so that only one folder's names are ever in memory."""

    def __init__(self, inputs: Sequence[Path], output: Path, only: Job | None = None) -> None:
        """Made by `of_file` or `of_paths`."""
        self.output, self.only = output, only
        self.left_out = LeftOut()
        self._suffixes = MEDIA_SUFFIXES
        self._sidecars_in = lru_cache(maxsize=1)(Sidecars.within)
        # `card/*` names the sidecars too.
        sidecars = {s for p in inputs if p.suffix.lower() in MEDIA_SUFFIXES for s in self._of(p)}
        self._inputs = dict.fromkeys(_without_repeats([p for p in inputs if p not in sidecars]))
        self._several = len(inputs) > 1
        self._folders = [path for path in self._inputs if isdir(path)]
        self._linked: set[tuple[int, int]] = set()

    @classmethod
    def of_file(cls, job: Job) -> "Jobs":
        return cls([job.path], next(iter(job.targets), Path()), job)

    @classmethod
    def of_paths(cls, inputs: Sequence[Path], output: str, photos_only: bool = False) -> "Jobs":
        """Of one photo, a folder or several inputs. An `output` that ends in / is a folder."""
        first, target = inputs[0], Path(output)
        is_folder = output.endswith(("/", os.sep)) or isdir(target)
        if len(inputs) == 1 and not isdir(first):
            refuse_unsupported_picture(first)
            if not exists(first):
                raise DamenetError(f"{first} does not exist")
            if is_folder or not (target.suffix or isfile(target)):
                target /= first.name
            elif not is_photo(target):
                raise DamenetError(
                    f"a photo cannot be written as {target}: give a folder, or a name that ends in "
                    f"{', '.join(sorted(PICTURE_SUFFIXES))}"
                )
            sidecars = Sidecars.within(first.parent).of(first)
            return cls.of_file(Job(first.name, first, (target,), sidecars, True))
        if isfile(target) or (target.suffix.lower() in MEDIA_SUFFIXES and not is_folder):
            why = f"{first} is a folder" if len(inputs) == 1 else "there are several inputs"
            raise DamenetError(f"{why}, so the output must be a folder, not {target}")
        jobs = cls(inputs, target)
        jobs._suffixes = PICTURE_SUFFIXES if photos_only else MEDIA_SUFFIXES
        if next(iter(jobs), None) is None:
            jobs.left_out.warn()
            kinds = "photos" if photos_only else "photos or clips"
            raise DamenetError(
                "; ".join(jobs.left_out.unreadable.values())
                or f"{', '.join(map(str, inputs))} holds no {kinds}"
                f" ({', '.join(sorted(jobs._suffixes))})"
            )
        return jobs

    def __iter__(self) -> Iterator[Job]:
        if self.only:
            yield self.only
        elif not self._several:
            yield from self._walk(self._folders[0], self.output, Path())
        else:
            places = dict(zip(self._inputs, _places(list(self._inputs)), strict=True))
            namer = _Namer([self.output / place for place in places.values()])
            for path, place in places.items():
                target = namer.target(self.output / place, isdir(path))
                if isdir(path):
                    yield from self._walk(path, target, place)
                else:
                    yield Job(place.as_posix(), path, (target,), self._of(path), is_photo(path))

    def refuse_harm(self, telemetry: Path | None) -> None:
        """No flag lets a run replace its input. Files are compared by identity, which sees through
        links and a memory card that is blind to case."""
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
        if telemetry and exists(telemetry) and _identity(telemetry) in self._linked:
            raise DamenetError(f"{telemetry} is an input of this run: write to another path")
        checked = None
        for job in self:
            copies = [copy for sidecar, copy in job.copies if not same_file(sidecar, copy)]
            for target in (*job.targets, *copies):
                if target.parent != checked:
                    self._refuse_inside(checked := target.parent)
                for path in filter(self.holds, (target, partial_path(real_path(target)))):
                    raise DamenetError(
                        f"the output {path} is an input, and would be lost: {_ELSEWHERE}"
                    )
            if telemetry and real_path(telemetry) in map(real_path, (*job.sidecars, *copies)):
                raise DamenetError(f"{telemetry} is a sidecar's name: give the telemetry another")

    def holds(self, path: Path) -> bool:
        """Whether `path` leads to an input. Ask after `refuse_harm`."""
        real = real_path(path)
        return exists(real) and (
            _identity(real) in self._linked or any(_is_within(real, f) for f in self._folders)
        )

    def _of(self, path: Path) -> tuple[Path, ...]:
        return self._sidecars_in(path.parent).of(path)

    def _refuse_inside(self, output: Path) -> None:
        for folder in self._folders:
            if _is_within(output, folder):
                raise DamenetError(
                    f"the output {output} lies inside the input {folder}: {_ELSEWHERE}"
                )

    def _walk(self, folder: Path, output: Path, place: Path) -> Iterator[Job]:
        try:
            with os.scandir(folder) as scan:
                entries = sorted((e for e in scan if e.name[0] != "."), key=lambda e: e.name)
        except OSError as error:
            self.left_out.unreadable[folder] = f"{folder}: cannot read it: {error.strerror}"
            return
        sidecars = Sidecars(folder, [entry.name for entry in entries])
        wanted = []
        for entry in entries:
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            is_file = isfile(path) if entry.is_symlink() else entry.is_file()
            if is_folder or (is_file and path.suffix.lower() in self._suffixes):
                wanted.append((path, is_folder))
            else:
                self.left_out.add(path, place / path.name)
        namer = _Namer([output / path.name for path, _ in wanted])
        for path, is_folder in wanted:
            target, name = namer.target(output / path.name, is_folder), place / path.name
            if is_folder:
                yield from self._walk(path, target, name)
            else:
                yield Job(name.as_posix(), path, (target,), sidecars.of(path), is_photo(path))


class _Namer:
    """Keeps each name where it can. `wanted` are all the outputs that may meet, as first named."""

    def __init__(self, wanted: Sequence[Path]) -> None:
        self._taken = {_folded(path) for path in wanted}
        self._stems = Counter(_folded(p.with_suffix("")) for p in wanted if not is_photo(p))
        self._given: dict[str, list[str]] = {}

    def target(self, wanted: Path, is_folder: bool) -> Path:
        target, suffix = wanted, wanted.suffix.lower()
        if not (is_folder or suffix in PICTURE_SUFFIXES or suffix in CONTAINERS):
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


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def _without_repeats(inputs: Sequence[Path]) -> list[Path]:
    """An input that is given twice, or inside a folder that is given too, is restored once."""
    by_place = {_located(path): path for path in inputs}
    folders = {place for place in by_place if isdir(place)}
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
    return real_path(path) if isdir(path) else real_path(path.parent) / path.name


def _folded(path: Path) -> str:
    return str(path).casefold()


def _is_within(path: Path, folder: Path) -> bool:
    real, folder = real_path(path), real_path(folder)
    return any(same_file(each, folder) for each in (real, *real.parents))


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
