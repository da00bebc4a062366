"""Name the files that cannot be restored, so that none goes missing without a word."""

import logging
import os
from collections import defaultdict
from pathlib import Path

from damenet.core.photos import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from damenet.errors import DamenetError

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
_MEDIA_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES
_CONVERT = "convert to JPEG, PNG or TIFF"
_NAMES_SHOWN = 5


def refuse_unsupported_picture(path: Path) -> None:
    """FFmpeg would open many of these, as a video of one frame."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        kind = path.suffix[1:].upper()
        raise DamenetError(f"{path}: {kind} pictures cannot be restored: {_CONVERT} first")


def warn_of_left_out(folder: Path) -> None:
    """One line for each reason. Hidden files and files of other kinds are not missed."""
    found: dict[str, list[Path]] = defaultdict(list)

    def unreadable(error: OSError) -> None:
        found["folders that cannot be read"].append(Path(error.filename))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in folders + files if not name.startswith(".")):
            suffix = path.suffix.lower()
            if path.name in folders:
                if path.is_symlink():
                    found["linked folders (give each as the input)"].append(path)
            elif suffix in _UNSUPPORTED_SUFFIXES:
                found[f"pictures in unsupported formats ({_CONVERT})"].append(path)
            elif suffix in _UNSUPPORTED_CLIP_SUFFIXES:
                found["clips in unsupported formats (convert to MP4)"].append(path)
            elif suffix in _POSITION_LOG_SUFFIXES or path.name.upper().endswith("PPKRAW.BIN"):
                found["a survey's position logs (copy them yourself)"].append(path)
            elif suffix == ".ovr":  # a copy would show the old picture when zoomed out
                found["overview files (make new ones with gdaladdo)"].append(path)
            elif (suffix in _MEDIA_SUFFIXES or not suffix) and not path.exists():
                found["broken links"].append(path)
    for reason, paths in sorted(found.items()):
        names = [path.relative_to(folder).as_posix() for path in sorted(paths)[:_NAMES_SHOWN]]
        more = ", ..." if len(paths) > _NAMES_SHOWN else ""
        logger.warning("left out %s, %d in all: %s%s", reason, len(paths), ", ".join(names), more)
