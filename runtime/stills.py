"""Restore one photo or a folder of them, keeping names, sub-folders and metadata."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from damenet.runtime.photo_files.left_out import refuse_unsupported_picture, warn_of_left_out
from damenet.runtime.photo_files.reading import PhotoFile, read_photo
from damenet.runtime.photo_files.writing import encode_photo
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.writable import make_folder
from PIL import Image
from tqdm import tqdm

from damenet.core.files import replacing
from damenet.core.photos import PICTURE_SUFFIXES, find_photos
from damenet.errors import DamenetError


class _Job(NamedTuple):
    name: str
    path: Path
    target: Path


def restore_photos(
    restorer: Restorer,
    source: Path,
    output: Path,
    on_result: Callable[[str, Result], None] | None = None,
) -> list[str]:
    """Returns one message for each photo that failed; nothing is written for those.

    `on_result` gets each decoded photo's name below `source`, and its upright result.
    """
    refuse_unsupported_picture(source)
    if source.is_dir():
        warn_of_left_out(source)
    jobs = _jobs(source, output)
    _refuse_overwriting(source, output, jobs)
    folder = output if source.is_dir() else jobs[0].target.parent
    make_folder(folder)  # a bad output fails once, and before any work
    failures = []
    progress = tqdm(jobs, unit="photo", disable=None if len(jobs) > 1 else True)
    for index, (name, path, target) in enumerate(progress):
        result = None
        try:
            photo = read_photo(path)
            result = replace(restorer.restore(photo.pixels.frame()), index=index)
            _write(photo, result, path, target)
        except DamenetError as error:
            failures.append(f"{path}: {error}")
        except OSError as error:
            verb = f"write {target}" if result else "read it"
            failures.append(f"{path}: cannot {verb}: {error.strerror}")
        if result and on_result:
            on_result(name, result)
    return failures


def _jobs(source: Path, output: Path) -> list[_Job]:
    photos = find_photos(source, videos=False)
    names_a_picture = output.suffix.lower() in PICTURE_SUFFIXES and not output.is_dir()
    if source.is_dir():
        if names_a_picture or output.is_file():
            raise DamenetError(f"{source} is a folder, so the output must be one too, not {output}")
    elif names_a_picture:
        return [_Job(source.name, source, output)]
    elif output.is_file() or (output.suffix and not output.is_dir()):
        raise DamenetError(
            f"a photo cannot be written as {output}: give a folder, or a name that ends in "
            f"{', '.join(sorted(PICTURE_SUFFIXES))}"
        )
    return [_Job(photo.name, photo.path, output / photo.name) for photo in photos]


def _refuse_overwriting(source: Path, output: Path, jobs: list[_Job]) -> None:
    """Compares files by identity, which sees through links and a case-blind memory card."""
    fix = "choose an output somewhere else"
    if source.is_dir():
        if _is_within(source, output):
            raise DamenetError(f"the output {output} is the input or holds it: {fix}")
        for folder in sorted({output} | {target.parent for _, _, target in jobs}):
            if _is_within(folder, source):
                raise DamenetError(f"the output {folder} lies inside the input {source}: {fix}")
    originals = {_identity(path) for _, path, _ in jobs}
    for _, _, target in jobs:
        real = _real(target)
        if real.exists() and _identity(real) in originals:
            raise DamenetError(f"the output {target} is an input, and would be lost: {fix}")


def _is_within(path: Path, folder: Path) -> bool:
    real, folder = _real(path), _real(folder)
    return folder.exists() and any(p.exists() and p.samefile(folder) for p in (real, *real.parents))


def _real(path: Path) -> Path:
    """Where `path` will lead once its folders are made: `new/../a.jpg` is `a.jpg`."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _write(photo: PhotoFile, result: Result, path: Path, target: Path) -> None:
    if result.fault:
        raise DamenetError(f"not restored, because {result.fault}")
    same_suffix = target.suffix.lower() == path.suffix.lower()
    format_name = (
        photo.format if same_suffix else Image.registered_extensions()[target.suffix.lower()]
    )
    if result.mode == "restored":
        data = encode_photo(photo, photo.pixels.restored(result.raw, result.frame), format_name)
    elif format_name == photo.format:
        data = photo.data
    else:
        data = encode_photo(photo, photo.pixels, format_name)
    make_folder(target.parent)
    with replacing(target) as partial:
        partial.write_bytes(data)
