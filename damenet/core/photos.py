"""Find and read the clean photos, or the video frames, that a user points a command at."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from damenet.core.frames import Frame
from damenet.core.video import Video, count_frames, read_frames
from damenet.errors import DamenetError

PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".mov", ".mkv", ".avi", ".m4v", ".ts", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg"),
        *(".mxf", ".flv", ".wmv", ".3gp", ".h264", ".264", ".h265", ".265", ".hevc"),
    }
)
MEDIA_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES
MAX_PHOTO_PIXELS = 80_000_000
MIN_PHOTO_SIDE = 64
_VIDEO_STEP_S = 0.25  # neighbouring frames are near copies


@dataclass(frozen=True, slots=True)
class Photo:
    """A picture file, or one frame of a video. `name` is its path below the user's folder."""

    path: Path
    name: str
    video_index: int | None = None

    def read(self) -> Frame:
        """(H, W, 3) uint8 BGR, upright."""
        if self.video_index is None:
            return _read_picture(self.path)
        return read_frames(self.path, self.video_index, 1)[0]

    def size_wh(self) -> tuple[int, int]:
        """A picture's size when upright, from its header."""
        with _opened_picture(self.path) as image:
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if on_its_side else image.size


def visible_files(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """Files of these kinds at any depth, sorted, without hidden files and folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )


def find_photos(source: Path, videos: bool = True) -> list[Photo]:
    """The photos in a folder or one file. A video gives four frames for each second."""
    if not source.exists():
        raise DamenetError(f"{source} does not exist")
    suffixes = MEDIA_SUFFIXES if videos else PICTURE_SUFFIXES
    root = source if source.is_dir() else source.parent
    photos = []
    for path in visible_files(source, suffixes) if source.is_dir() else [source]:
        name = path.relative_to(root).as_posix()
        if path.suffix.lower() in VIDEO_SUFFIXES:
            photos += [
                Photo(path, f"{name}-{index:06}.png", index) for index in _video_indices(path)
            ]
        else:
            photos.append(Photo(path, name))
    if not photos:
        raise DamenetError(f"{source} holds no photos ({', '.join(sorted(suffixes))})")
    return photos


def check_photos(photos: list[Photo]) -> None:
    """Refuse a corrupt, tiny or huge picture now, not hours into a run."""
    for photo in photos:
        if photo.video_index is None:
            with _opened_picture(photo.path) as image:
                image.draft(None, (MIN_PHOTO_SIDE, MIN_PHOTO_SIDE))
                image.load()
    for last in {photo.path: photo for photo in photos if photo.video_index is not None}.values():
        last.read()


def _read_picture(path: Path) -> Frame:
    with _opened_picture(path) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            upright = Image.fromarray((np.asarray(upright) / 257).round().astype(np.uint8))
        return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)


@contextmanager
def _opened_picture(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():  # our own limit is lower, and its message is one line
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(path)
        with image:
            _check_size(path, *image.size)
            if image.mode == "F":  # no file says which of its values is white
                raise DamenetError(f"{path} holds floating-point values: save it in 8 or 16 bits")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DamenetError(f"{path} is not a readable picture: {error}") from error


def _video_indices(path: Path) -> range:
    with Video(path) as video:
        _check_size(path, video.stream.width, video.stream.height)
        step = max(1, round(_VIDEO_STEP_S * video.fps))
    return range(0, max(1, count_frames(path) - step), step)  # each has frames that follow it


def _check_size(path: Path, width: int, height: int) -> None:
    if min(width, height) < MIN_PHOTO_SIDE:
        raise DamenetError(
            f"{path} is {width}x{height}: each side must be {MIN_PHOTO_SIDE} px or more"
        )
    if width * height > MAX_PHOTO_PIXELS:
        limit = MAX_PHOTO_PIXELS // 10**6
        raise DamenetError(f"{path} is {width}x{height}, past the limit of {limit} megapixels")
