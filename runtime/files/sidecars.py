"""Find the files that belong to a clip or a photo by their name."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from damenet.core.photos import MEDIA_SUFFIXES, PICTURE_SUFFIXES

_OF_BOTH = {".xmp", ".xml", ".json", ".gpx", ".kml", ".csv", ".wav"}
_OF_CLIPS = _OF_BOTH | {".srt", ".vtt", ".ass", ".ssa", ".klv", ".gcsv", ".aac", ".m4a", ".thm"}
_OF_PHOTOS = _OF_BOTH | {".tfw", ".tifw", ".jgw", ".jpgw", ".pgw", ".pngw", ".wld", ".prj", ".msk"}
_AFTER_A_STEM = re.compile(r"\.|M01\.XML$", re.IGNORECASE)  # Sony has C0001M01.XML for C0001.MP4


class Sidecars:
    """Those among the `names` of one folder."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder = folder
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        stems = {path.stem for path in map(Path, names) if path.suffix.lower() in MEDIA_SUFFIXES}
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
        files = filter(os.path.isfile, found)
        return tuple(each for each in files if each.suffix.lower() in kinds)


def named_after(sidecar: Path, path: Path, target: Path) -> Path:
    """Beside `target`, and named after it as `sidecar` is named after `path`."""
    old, new = path.stem, target.stem
    if sidecar.name.startswith(f"{path.name}."):
        old, new = path.name, target.name
    return target.with_name(new + sidecar.name.removeprefix(old))
