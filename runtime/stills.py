"""Restore one photo or a folder of them, keeping names, sub-folders and metadata."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

import damenet
from damenet.core.files import replacing
from damenet.core.photos import PICTURE_SUFFIXES, find_photos
from damenet.errors import DamenetError
from damenet.runtime.photo_files.left_out import refuse_unsupported_picture, warn_of_left_out
from damenet.runtime.photo_files.measurements import MeasurementError
from damenet.runtime.photo_files.reading import PhotoFile, read_photo
from damenet.runtime.photo_files.writing import encode_photo
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.survey import Survey, plan_survey
from damenet.runtime.writable import make_folder

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    name: str
    path: Path
    target: Path


def restore_photos(
    restorer: Restorer,
    source: Path,
    output: Path,
    on_result: Callable[[str, Result], None] | None = None,
    as_survey: bool = False,
) -> list[str]:
    """Returns one message for each photo that failed; nothing is written for those.

    `on_result` gets each decoded photo's name below `source`, and its upright result. With
    `as_survey`, all the photos get one decision and one tone curve.
    """
    refuse_unsupported_picture(source)
    if source.is_dir():
        warn_of_left_out(source)
    jobs = _jobs(source, output)
    _refuse_overwriting(source, output, jobs)
    folder = output if source.is_dir() else jobs[0].target.parent
    make_folder(folder)  # a bad output fails once, and before any work
    survey = plan_survey(restorer, [job.path for job in jobs], folder) if as_survey else None
    failures = []
    progress = tqdm(jobs, unit="photo", disable=None if len(jobs) > 1 else True)
    for index, (name, path, target) in enumerate(progress):
        results: list[Result] = []
        try:
            restore_photo(restorer, path, target, survey, results.append)
        except DamenetError as error:
            failures.append(str(error))
        if results and on_result:
            on_result(name, replace(results[0], index=index))
    return failures


def restore_photo(
    restorer: Restorer,
    path: Path,
    target: Path,
    survey: Survey | None = None,
    on_result: Callable[[Result], None] | None = None,
) -> Result | None:
    """Restore one photo, in the format that `target`'s suffix names, and return its upright result.

    A picture that people measure from is copied, and gives None. An error starts with `path`, and
    leaves `target` as it was. `on_result` is called before writing, so it also hears of a fault.
    """
    writing = f"write {target}"
    with _named_errors(path, "read it"):
        try:
            photo = read_photo(path)
        except MeasurementError as reason:
            photo, measured = None, reason
    if photo is None:
        with _named_errors(path, writing):
            _copy(path, target, measured)
        return None
    with _named_errors(path, "restore it"):
        decision = survey.decision if survey else None
        result = restorer.restore(photo.pixels.frame(), photo.pixels.valid, decision)
    if on_result:
        on_result(result)
    with _named_errors(path, writing):
        _write(photo, result, path, target, survey)
    return result


@contextmanager
def _named_errors(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except DamenetError as error:
        raise DamenetError(f"{path}: {error}") from error
    except OSError as error:
        raise DamenetError(f"{path}: cannot {verb}: {error.strerror}") from error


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


def _copy(path: Path, target: Path, reason: MeasurementError) -> None:
    if _format_of(target) != _format_of(path):
        raise DamenetError(f"{reason}, so it is only copied: write it as {path.suffix}")
    make_folder(target.parent)
    with replacing(target) as partial:
        shutil.copyfile(path, partial)
    logger.warning("%s is copied unchanged: %s", path, reason)


def _write(
    photo: PhotoFile, result: Result, path: Path, target: Path, survey: Survey | None
) -> None:
    if result.fault:
        raise DamenetError(f"not restored, because {result.fault}")
    same_suffix = target.suffix.lower() == path.suffix.lower()
    format_name = photo.format if same_suffix else _format_of(target)
    if result.mode == "restored" and not photo.pixels.is_empty:
        pixels = photo.pixels.restored(result.raw, result.frame)
        mark = f"Restored by damenet {damenet.__version__}: {', '.join(result.active)}"
        mark += f" (survey {survey.name})" if survey else ""
        data = encode_photo(photo, pixels, format_name, mark)
    elif format_name == photo.format:
        data = photo.data
    else:
        data = encode_photo(photo, photo.pixels, format_name)
    make_folder(target.parent)
    with replacing(target) as partial:
        partial.write_bytes(data)


def _format_of(path: Path) -> str:
    return Image.registered_extensions().get(path.suffix.lower(), "")
