"""Name the files that cannot be restored, so that none goes missing without a word."""

import logging
from collections import defaultdict
from os.path import exists, isdir, isfile
from pathlib import Path

from damenet.core.photos import MEDIA_SUFFIXES
from damenet.errors import DamenetError

# ruff: noqa: PTH110, PTH112, PTH113 (Path's tests raise on a long name, and where they may not look)

logger = logging.getLogger(__name__)

_UNSUPPORTED_SUFFIXES = frozenset(
    {
        *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
        *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
        *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),
        *(".apng", ".avif", ".exr", ".gif", ".hdr", ".heic", ".heif", ".hif", ".insp", ".j2k"),
        *(".jp2", ".jxl", ".jxr", ".mpo", ".pam", ".pbm", ".pcx", ".pfm", ".pgm", ".pnm", ".ppm"),
        *(".psd", ".qoi", ".tga"),
    }
)
_UNSUPPORTED_CLIP_SUFFIXES = frozenset(
    {
        *(".360", ".insv", ".osv", ".braw", ".crm", ".nev", ".r3d", ".csq", ".seq"),
        *(".asf", ".dv", ".m2t", ".m2v", ".mjpeg", ".mjpg", ".ogv", ".vob", ".y4m"),
    }
)
# An RTK drone's corrections belong to a whole flight, so they are no one photo's sidecars.
_POSITION_LOG_SUFFIXES = frozenset({".mrk", ".nav", ".obs", ".rtk"})
_CONVERT = "convert to JPEG, PNG or TIFF"
_NAMES_SHOWN = 5


def refuse_unsupported_picture(path: Path) -> None:
    """FFmpeg would open many of these, as a video of one frame."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and isfile(path):
        kind = path.suffix[1:].upper()
        raise DamenetError(f"{path}: {kind} pictures cannot be restored: {_CONVERT} first")


class LeftOut:
    """What a walk through the inputs passed over. Files of other kinds are not missed."""

    def __init__(self) -> None:
        self.unreadable: dict[Path, str] = {}
        """A message for each folder that could not be listed."""
        self._names: dict[str, set[Path]] = defaultdict(set)

    def add(self, path: Path, name: Path) -> None:
        if reason := _reason(path):
            self._names[reason].add(name)

    def warn(self) -> None:
        """One line for each reason."""
        for reason, names in sorted(self._names.items()):
            shown = ", ".join(name.as_posix() for name in sorted(names)[:_NAMES_SHOWN])
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            logger.warning("left out %s, %d in all: %s%s", reason, len(names), shown, more)


def _reason(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if isdir(path):
        return "linked folders (give each as the input)"
    if suffix in _UNSUPPORTED_SUFFIXES:
        return f"pictures in unsupported formats ({_CONVERT})"
    if suffix in _UNSUPPORTED_CLIP_SUFFIXES:
        return "clips in unsupported formats (convert to MP4)"
    if suffix in _POSITION_LOG_SUFFIXES or path.name.upper().endswith("PPKRAW.BIN"):
        return "a survey's position logs (copy them yourself)"
    if suffix == ".ovr":  # a copy would show the old picture when zoomed out
        return "overview files (make new ones with gdaladdo)"
    if (suffix in MEDIA_SUFFIXES or not suffix) and not exists(path):
        return "broken links"
    return None
