"""The receipt that shows a file to be our output, made from a certain input and not edited since.

It is an extended attribute of the file, so that a folder holds only its outputs. On a disk that has
none, such as exFAT, it is a file in the hidden folder `.damenet`.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from damenet.core.files import put_in_place, replacing
from damenet.core.photos import VIDEO_SUFFIXES

ATTRIBUTE, FOLDER = "user.damenet.receipt", ".damenet"
_BLOCK_BYTES = 1 << 20
_CLIP_BLOCKS = 256


class Receipt(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    source: str
    """The input's fingerprint."""
    content: str | None
    """The file's own. None for telemetry that is still being written."""
    settings: str = ""
    """A digest of all else that decided the content."""
    frames: int = 0
    whole: bool = True


def fingerprint(path: Path) -> str:
    """A digest of the content. Of a long clip it covers the size and 256 evenly spread MiB."""
    size = path.stat().st_size
    starts = list(range(0, size, _BLOCK_BYTES))
    if path.suffix.lower() in VIDEO_SUFFIXES and len(starts) > _CLIP_BLOCKS:
        starts = [(size - _BLOCK_BYTES) * n // (_CLIP_BLOCKS - 1) for n in range(_CLIP_BLOCKS)]
    found = hashlib.sha256(b"%d " % size)
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            found.update(file.read(_BLOCK_BYTES))
    return found.hexdigest()[:32]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def read_receipt(path: Path) -> Receipt | None:
    """What it says is not checked against the file."""
    with suppress(OSError, ValueError, AttributeError):  # only Linux has getxattr
        return Receipt.model_validate_json(os.getxattr(path, ATTRIBUTE))
    with suppress(OSError, ValueError):
        return Receipt.model_validate_json((path.parent / FOLDER / path.name).read_bytes())
    return None


def put_with_receipt(written: Path, path: Path, receipt: Receipt) -> None:
    """Give the file `written` the name `path`, which it may have already, and a receipt."""
    text = receipt.model_dump_json().encode()
    try:
        os.setxattr(written, ATTRIBUTE, text)
    except (OSError, AttributeError):
        (path.parent / FOLDER).mkdir(exist_ok=True)
        with replacing(path.parent / FOLDER / path.name) as partial:
            partial.write_bytes(text)
    put_in_place(written, path)
