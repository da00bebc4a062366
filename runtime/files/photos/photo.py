"""Restore one photo, and encode it with all its metadata."""

import logging
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from damenet import __version__
from damenet.core.sizes import size_within
from damenet.errors import DamenetError
from damenet.runtime.files.photos.measurements import MeasurementError
from damenet.runtime.files.photos.reading import read_photo
from damenet.runtime.files.photos.writing import encode_photo
from damenet.runtime.files.survey import Survey
from damenet.runtime.restorer import Restorer, Result

logger = logging.getLogger(__name__)


def restore_photo(
    restorer: Restorer,
    path: Path,
    target: Path,
    survey: Survey | None,
    on_result: Callable[[Result], None],
    bounds_wh: tuple[int, int] | None = None,
) -> bytes:
    """The file to write, in the format that `target`'s suffix names. Errors do not name `path`.

    `on_result` gets the upright result, also of a fault. A picture that people measure from has
    none, and is copied.
    """
    try:
        photo = read_photo(path)
    except MeasurementError as reason:
        if _format_of(target) != _format_of(path):
            raise DamenetError(
                f"{reason}, so it is only copied: write it as {path.suffix}"
            ) from None
        logger.warning("%s is copied unchanged: %s", path, reason)
        return path.read_bytes()
    pixels = photo.pixels
    if (size_hw := size_within(pixels.values.shape[:2], bounds_wh)) != pixels.values.shape[:2]:
        if photo.is_map:
            logger.warning("%s keeps its size, as every TIFF and map does", path)
        else:
            pixels = pixels.scaled(size_hw)
    frame, valid = pixels.frame(), pixels.valid
    if survey and (how := survey.difference(restorer, frame, valid)):
        logger.warning("%s is judged alone: it is %s than the rest of the survey", path, how)
        survey = None
    result = restorer.restore(frame, valid, survey.decision if survey else None)
    on_result(result)
    if result.fault:
        raise DamenetError(f"not restored, because {result.fault}")
    same_suffix = target.suffix.lower() == path.suffix.lower()
    format_name = photo.format if same_suffix else _format_of(target)
    if result.mode == "restored" and not pixels.is_empty:
        mark = f"Restored by damenet {__version__} (model {restorer.model_id}): "
        mark += ", ".join(result.active) + (f" (survey {survey.name})" if survey else "")
        return encode_photo(photo, pixels.restored(result.raw, result.frame), format_name, mark)
    if format_name == photo.format and pixels is photo.pixels:
        return photo.data
    return encode_photo(photo, pixels, format_name)


def _format_of(path: Path) -> str:
    return Image.registered_extensions().get(path.suffix.lower(), "")
