"""Find the files that belong to a clip or a photo by their name, and copy them along."""

import filecmp
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from damenet.core.files import replacing
from damenet.core.photos import PICTURE_SUFFIXES, VIDEO_SUFFIXES

_OF_BOTH = {".xmp", ".xml", ".json", ".gpx", ".kml", ".csv", ".wav"}
_OF_CLIPS = _OF_BOTH | {".srt", ".vtt", ".ass", ".ssa", ".klv", ".gcsv", ".aac", ".m4a", ".thm"}
_OF_PHOTOS = _OF_BOTH | {".tfw", ".tifw", ".jgw", ".jpgw", ".pgw", ".pngw", ".wld", ".prj", ".msk"}
_AFTER_A_STEM = re.compile(r"\.|M01\.XML$", re.IGNORECASE)  # Sony has C0001M01.XML for C0001.MP4


class Sidecars:
    """Those among the `names` of one folder."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder = folder
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        media = PICTURE_SUFFIXES | VIDEO_SUFFIXES
        stems = {path.stem for path in map(Path, names) if path.suffix.lower() in media}
        for name in names:
            if Path(name).suffix.lower() in _OF_CLIPS | _OF_PHOTOS:
                for match in reversed(list(_AFTER_A_STEM.finditer(name, 1))):
                    self._by_stem[stem := name[: match.start()]].append(name)
                    if stem in stems:  # a.new.srt belongs to a.new.mp4, and not to a.mp4
                        break

    @classmethod
    def within(cls, folder: Path) -> "Sidecars":
        names: list[str] = []
        with suppress(OSError):  # a folder may let a file be read and not be listed
            names = sorted(path.name for path in folder.iterdir())
        return cls(folder, names)

    def of(self, path: Path) -> tuple[Path, ...]:
        kinds = _OF_PHOTOS if path.suffix.lower() in PICTURE_SUFFIXES else _OF_CLIPS
        found = (self._folder / name for name in self._by_stem.get(path.stem, ()))
        return tuple(each for each in found if each.suffix.lower() in kinds and each.is_file())


def copy_sidecars(
    sidecars: Iterable[Path], path: Path, target: Path, may_replace: Callable[[Path], bool]
) -> list[str]:
    """Name each after `target` as it was named after `path`. Returns words for any not copied."""
    lost = []
    for sidecar in sidecars:
        old, new = path.stem, target.stem
        if sidecar.name.startswith(f"{path.name}."):
            old, new = path.name, target.name
        copy = target.with_name(new + sidecar.name.removeprefix(old))
        try:
            if copy.is_file() and filecmp.cmp(sidecar, copy, shallow=False):
                continue
            if os.path.lexists(copy) and not may_replace(copy):
                lost.append(f"{sidecar.name} (another {copy.name} is there)")
                continue
            with replacing(copy) as partial:
                shutil.copyfile(sidecar, partial)
        except OSError as error:
            lost.append(f"{sidecar.name} ({error.strerror})")
    return lost
