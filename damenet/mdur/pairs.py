"""Match degraded pictures with their clean twins."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from damenet.core.frames import Frame
from damenet.core.photos import PICTURE_SUFFIXES, Photo, find_photos, visible_files
from damenet.errors import DamenetError
from damenet.mdur.tasks import Task, parse_task

_CLEAN_FOLDERS = ("target", "targets", "clear", "clean", "gt", "groundtruth", "high")
_UNLABELLED_FOLDERS = ("input", "inputs", "degraded", "lq")


@dataclass(frozen=True, slots=True)
class Pair:
    degraded: Photo
    clean: Photo
    task: Task | None
    """None in an `input` folder, whose factors are unknown."""

    def read(self) -> tuple[Frame, Frame]:
        degraded, clean = self.degraded.read(), self.clean.read()
        self._require_equal(degraded.shape, clean.shape)
        return degraded, clean

    def check_size(self) -> None:
        """Refuse twins of different sizes now, not hours into a run."""
        self._require_equal(self.degraded.size_wh(), self.clean.size_wh())

    def _require_equal(self, degraded_size: object, clean_size: object) -> None:
        if degraded_size != clean_size:
            raise DamenetError(f"{self.degraded.path} and {self.clean.path} differ in size")


def is_paired(folder: Path) -> bool:
    """Whether a clean folder stands beside `input`, or beside a folder named for a task.

    Pairs further down are an error: read as clean photos, their degraded halves would be targets.
    """
    if _holds_pairs(folder):
        return True
    for below in sorted(folder.rglob("[!.]*/")):
        if below.is_dir() and _holds_pairs(below):
            raise DamenetError(f"{below} holds pairs: give that folder itself, not {folder}")
    return False


def _holds_pairs(folder: Path) -> bool:
    folders = _subfolders(folder)
    others = folders.keys() - set(_CLEAN_FOLDERS)
    return len(others) < len(folders) and any(
        name in _UNLABELLED_FOLDERS or _is_task(name) for name in others
    )


def find_pairs(folder: Path) -> list[Pair]:
    """Read `input` beside `target`, or one folder per task beside `clear` or `clean`.

    Twins have the same name and sub-folder; their suffixes may differ.
    """
    if not is_paired(folder):
        raise DamenetError(
            f"{folder} holds no pairs: expected input/ and target/, or clear/ and a folder per task"
        )
    folders = _subfolders(folder)
    clean_folder = next(folders[name] for name in _CLEAN_FOLDERS if name in folders)
    clean = _by_stem(clean_folder)
    pairs = []
    for name, path in folders.items():
        if path == clean_folder:
            continue
        if name not in _UNLABELLED_FOLDERS and not _is_task(name):
            if not visible_files(path, PICTURE_SUFFIXES):
                continue  # notes, or a report
            raise DamenetError(f"{path} is not named for a task, such as rain or low_haze")
        task = None if name in _UNLABELLED_FOLDERS else parse_task(name)
        for stem, photo in _by_stem(path).items():
            if stem not in clean:
                raise DamenetError(f"{photo.path} has no twin in {clean_folder}")
            pairs.append(Pair(photo, clean[stem], task))
    matched = {pair.clean for pair in pairs}
    for photo in clean.values():
        if photo not in matched:
            raise DamenetError(f"{photo.path} has no degraded twin in {folder}")
    return pairs


def _subfolders(folder: Path) -> dict[str, Path]:
    return {
        path.name.lower(): path
        for path in sorted(folder.glob("[!.]*"))
        if path.is_dir() and path.name != "__MACOSX"
    }


def _is_task(name: str) -> bool:
    try:
        parse_task(name)
    except DamenetError:
        return False
    return True


def _by_stem(folder: Path) -> dict[PurePosixPath, Photo]:
    photos: dict[PurePosixPath, Photo] = {}
    for photo in find_photos(folder, videos=False):
        twin = photos.setdefault(PurePosixPath(photo.name).with_suffix(""), photo)
        if twin is not photo:
            raise DamenetError(f"{twin.path} and {photo.path} have the same name: remove one")
    return photos
