"""Find out early that a file cannot be written, and keep two runs from writing the same one."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from damenet.core.files import real_path
from damenet.errors import DamenetError


@contextmanager
def named_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DamenetError(f"cannot write {path}: {error.strerror}") from error


def check_writable(path: Path) -> None:
    """Changes nothing on disk. A pipe or a device is not opened: its reader would see that."""
    with named_write_errors(path):
        if path.is_file():
            path.open("ab").close()
        elif path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        elif not path.exists():
            target = real_path(path) if path.is_symlink() else path
            tempfile.TemporaryFile(dir=_nearest_folder(target.parent)).close()


def make_folder(folder: Path) -> None:
    """Names a file that is in the way, where `mkdir` says only that it exists."""
    _nearest_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def locked(path: Path, output: Path) -> Iterator[None]:
    """Make `path` as a new, empty file that no other run can take, and remove it afterwards.

    Errors name `output`, which it stands for.
    """
    with ExitStack() as stack:
        with named_write_errors(output):
            try:
                if path.is_symlink():
                    path.unlink()
                if path.exists():  # a run that was killed left it, or one is at work
                    with _held(path, "r+b"):
                        pass
                stack.enter_context(_held(path, "xb"))
            except (BlockingIOError, FileExistsError):
                raise DamenetError(
                    f"another run is writing {output}: wait for it, or choose another output"
                ) from None
        yield


@contextmanager
def _held(path: Path, mode: str) -> Iterator[None]:
    """Lock a file, and remove it afterwards unless it was renamed."""
    with path.open(mode) as file:
        opened = os.fstat(file.fileno())
        if os.name == "posix":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):  # others come from a disk with no locks
                    raise
            if not _is_still(path, opened):
                raise BlockingIOError
        else:
            file.close()  # Windows renames no file that is open
        try:
            yield
        finally:
            with suppress(OSError):
                if _is_still(path, opened):
                    path.unlink()


def _is_still(path: Path, opened: os.stat_result) -> bool:
    return os.path.lexists(path) and os.path.samestat(path.stat(), opened)


def _nearest_folder(folder: Path) -> Path:
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{nearest} is not a folder", str(folder))
    return nearest
