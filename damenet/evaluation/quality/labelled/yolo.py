"""Find pictures with boxes in YOLO's form, and the names of their classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from damenet.core.photos import Photo
from damenet.errors import DamenetError

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the upright picture's width and height."""
DEFAULT_CLASSES = ("person", "vehicle")
_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "classes.names")
_MAX_FILE_BYTES = 10_000_000
_OVERHANG = 0.05  # tools let a box be dragged a little past the edge


@dataclass(frozen=True)
class LabelledPhoto:
    photo: Photo
    boxes: list[tuple[str, Corners]] | None
    """Each with its class's name. None without a label file, which means that nothing is there."""

    @property
    def set_name(self) -> str:
        """Its folder below the input."""
        parts = PurePosixPath(self.photo.name).parent.parts
        return "/".join(part for part in parts if part.lower() != "images")


def read_labels(
    source: Path, photos: Sequence[Photo], classes: Sequence[str] = ()
) -> tuple[list[LabelledPhoto], str]:
    """The photos with their boxes, and a sentence that says what named the classes."""
    paths = [_label_path(photo.path.absolute()) for photo in photos]
    if not any(paths):
        raise DamenetError(
            f"{source} holds no labels: each picture needs a .txt of the same name, beside it or "
            "in a labels/ folder beside images/"
        )
    labelled, origins = [], {}
    found: dict[Path, tuple[dict[int, str], str]] = {}
    for photo, path in zip(photos, paths, strict=True):
        if path and path.parent not in found:
            given = dict(enumerate(classes)), "--classes"
            found[path.parent] = given if classes else _class_names(path, photo.name.count("/"))
            names, origin = found[path.parent]
            origins[origin] = ", ".join(f"{number} is {name}" for number, name in names.items())
        labelled.append(
            LabelledPhoto(photo, _read_boxes(path, *found[path.parent]) if path else None)
        )
    return labelled, " ".join(f"By {origin}, class {names}." for origin, names in origins.items())


def _label_path(picture: Path) -> Path | None:
    """Beside the picture, or under `labels` in place of the last folder named `images`."""
    places = [picture]
    if images := next((f for f in picture.parents if f.name.lower() == "images"), None):
        places[:0] = [
            images.with_name(n) / picture.relative_to(images) for n in ("labels", "Labels")
        ]
    paths = (place.with_suffix(suffix) for place in places for suffix in (".txt", ".TXT"))
    return next((path for path in paths if path.is_file()), None)


def _class_names(label: Path, depth: int) -> tuple[dict[int, str], str]:
    """From the nearest file that lists them, up to two folders above the input."""
    paths = (folder / name for folder in label.parents[: depth + 3] for name in _NAME_FILES)
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return dict(enumerate(DEFAULT_CLASSES)), "default"
    if path.suffix not in (".yaml", ".yml"):
        return dict(enumerate(filter(None, map(str.strip, _text(path).splitlines())))), str(path)
    try:
        names = yaml.safe_load(_text(path))["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): str(name) for number, name in numbered}, str(path)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamenetError(
            f"{path} has no list of class names: mend it, or give --classes"
        ) from error


def _read_boxes(path: Path, names: dict[int, str], origin: str) -> list[tuple[str, Corners]]:
    boxes = []
    for number, line in enumerate(_text(path).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                boxes.append(_box(fields, names, origin))
            except ValueError as error:
                raise DamenetError(f"{path}, line {number}: {error}") from error
    return list(dict.fromkeys(boxes))  # a box that is listed twice cannot be found twice


def _box(fields: list[str], names: dict[int, str], origin: str) -> tuple[str, Corners]:
    """A centre and a size, perhaps with a confidence; or the corners of a polygon."""
    is_polygon = len(fields) >= 7 and len(fields) % 2 == 1
    if not (is_polygon or len(fields) in (5, 6)):
        raise ValueError(f"expected 'class x y width height', not {' '.join(fields)[:60]!r}")
    number, *values = map(float, fields if is_polygon else fields[:5])
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise ValueError("expected shares of the picture's size from 0 to 1, not pixels")
    if not number.is_integer() or int(number) not in names:
        raise ValueError(f"class {number:g} has no name by {origin}: name each with --classes")
    points = np.reshape(values, (-1, 2))
    if not is_polygon:
        points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
    left, top, right, bottom = np.clip([*points.min(0), *points.max(0)], 0, 1).tolist()
    return names[int(number)], (left, top, right, bottom)


def _text(path: Path) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise DamenetError(f"{path} is past the limit of {_MAX_FILE_BYTES // 10**6} MB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DamenetError(f"{path} is not UTF-8 text: save it as that") from error
