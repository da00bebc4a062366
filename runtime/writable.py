"""Find out that a file cannot be written while nothing has been replaced yet."""

import errno
import os
import tempfile
from pathlib import Path

from damenet.errors import DamenetError


def check_writable(path: Path) -> None:
    """Changes nothing on disk. A pipe or a device is not opened: its reader would see that."""
    try:
        if path.is_file():
            path.open("ab").close()
        elif path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        elif not path.exists():
            target = Path(os.path.realpath(path)) if path.is_symlink() else path
            tempfile.TemporaryFile(dir=_nearest_folder(target.parent)).close()
    except OSError as error:
        raise DamenetError(f"cannot write {path}: {error.strerror}") from error


def make_folder(folder: Path) -> None:
    """Names a file that is in the way, where `mkdir` says only that it exists."""
    _nearest_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)


def _nearest_folder(folder: Path) -> Path:
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{nearest} is not a folder", str(folder))
    return nearest
