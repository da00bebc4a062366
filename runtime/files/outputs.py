"""The one rule for what a run may replace, and the one way in which it writes a file."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from damenet.core.files import partial_path, real_path
from damenet.errors import DamenetError
from damenet.runtime.files.receipts import Receipt, fingerprint, put_with_receipt, read_receipt
from damenet.runtime.files.writable import locked, make_folder, named_write_errors
from damenet.runtime.live.recording.telemetry import holds_telemetry

# ruff: noqa: PTH110, PTH113 (Path's own tests raise on a long name, and where they may not look)

_FINGERPRINTS_KEPT = 16384
_NAMES_SHOWN = 5


class Rule:
    """A file is replaced only by an output of the same input that is no shorter, and only if its
    receipt shows it to be ours. `overwrite` lets an output that was finished replace anything."""

    def __init__(self, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._cached = lru_cache(_FINGERPRINTS_KEPT)(lambda path, *_: fingerprint(path))

    def fingerprint(self, path: Path) -> str:
        status = path.stat()
        return self._cached(path, status.st_ino, status.st_size, status.st_ctime_ns)

    def receipt(self, path: Path) -> Receipt | None:
        """None unless the file is still as we wrote it."""
        with suppress(OSError):
            if receipt := read_receipt(real := real_path(path)):
                if receipt.content is None:
                    return receipt if _holds_only_lines_of_files(real) else None
                return receipt if receipt.content == self.fingerprint(real) else None
        return None

    def is_free(self, path: Path, source: str, frames: float = math.inf) -> bool:
        """Whether so many frames of the input with this fingerprint would lose nothing there."""
        if not holds_data(path):
            return True
        receipt = self.receipt(path)
        return receipt is not None and receipt.source == source and receipt.frames <= frames

    @contextmanager
    def writing(self, path: Path, source: str, settings: str = "") -> Iterator["Output"]:
        """What is not kept by the end is removed."""
        real = real_path(path)
        if os.path.exists(path) and not (path.is_file() or path.is_dir()):  # a pipe or a device
            yield Output(self, path, path, source, settings)
            return
        with named_write_errors(path):
            make_folder(real.parent if path.is_symlink() else path.parent)
        with locked(partial_path(real), path):
            yield Output(self, path, partial_path(real), source, settings)

    def write(self, path: Path, data: bytes, source: str, settings: str = "") -> None:
        with self.writing(path, source, settings) as output, named_write_errors(path):
            output.partial.write_bytes(data)
            if not output.keep():
                raise clash([path])


@dataclass(frozen=True)
class Output:
    rule: Rule
    path: Path
    partial: Path
    """Where to write it: under a hidden name, unless it is a pipe or a device."""
    source: str
    settings: str

    def keep(self, frames: int = 0, whole: bool = True, finished: bool = True) -> bool:
        """Give the file its name, or return False if the rule forbids it.

        It is `whole` if it has all of its input, and `finished` if it has all that was asked for.
        """
        if self.partial == self.path:
            return True
        most = math.inf if whole else frames
        if not (
            (self.rule.overwrite and finished) or self.rule.is_free(self.path, self.source, most)
        ):
            return False
        with named_write_errors(self.path):
            receipt = Receipt(
                source=self.source,
                content=fingerprint(self.partial),
                settings=self.settings,
                frames=frames,
                whole=whole,
            )
            put_with_receipt(self.partial, real_path(self.path), receipt)
        return True


def holds_data(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def clash(paths: list[Path]) -> DamenetError:
    more = f" and {len(paths) - _NAMES_SHOWN} more" if len(paths) > _NAMES_SHOWN else ""
    return DamenetError(
        f"{', '.join(map(str, paths[:_NAMES_SHOWN]))}{more} would be lost (only damenet's own "
        "output of the same input is replaced, and never by a shorter one): "
        "choose another output, or add --overwrite"
    )


def _holds_only_lines_of_files(path: Path) -> bool:
    """Of telemetry that a killed run left. A flight may have added to it since."""
    with path.open("rb") as file, suppress(ValueError, TypeError):
        return holds_telemetry(path) and all(
            "file" in json.loads(line) if line.endswith(b"\n") else line.startswith(b"{")
            for line in file
        )
    return False
