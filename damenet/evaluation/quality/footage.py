"""Find a user's clips, read the start of one, and play it through a restorer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from damenet.core.frames import Frame
from damenet.core.photos import MIN_PHOTO_SIDE, visible_files
from damenet.core.picture import Picture
from damenet.core.video import Video
from damenet.errors import DamenetError
from damenet.evaluation.quality.report.parts import centre
from damenet.evaluation.quality.samples import evenly_spread
from damenet.runtime.capture import Capture
from damenet.runtime.restorer import Restorer, Result

MAX_CLIP_PIXELS = 300_000_000
"""Over all the frames that are read, which are held in memory."""


@dataclass(frozen=True, slots=True)
class Clip:
    path: Path
    name: str
    frame_count: int
    crop_hw: tuple[int, int] | None = None

    def check(self, min_frames: int = 1) -> None:
        """Refuse it now, not hours into a run."""
        with Video(self.path) as video:
            first = list(islice(video.frames(), min_frames))
        if len(first) < min_frames:
            raise DamenetError(f"{self.path}: a clip needs {min_frames} frames or more")
        height, width = self._cropped(first[0].bgr).shape[:2]
        if min(height, width) < MIN_PHOTO_SIDE:
            raise DamenetError(
                f"{self.path} is {width}x{height}: each side must be {MIN_PHOTO_SIDE} px or more"
            )
        if height * width * self.frame_count > MAX_CLIP_PIXELS:
            raise DamenetError(
                f"{self.frame_count} frames of {self.path} are past the limit of "
                f"{MAX_CLIP_PIXELS // 10**6} megapixels in all: lower --frames, or use --crop"
            )

    def read(self) -> tuple[list[Frame], list[float]]:
        """The first frames, and their times in seconds."""
        frames, times = [], []
        with Video(self.path) as video:
            for frame in islice(video.frames(), self.frame_count):
                frames.append(self._cropped(frame.bgr))
                times.append(frame.time_s)
        if any(frame.shape != frames[0].shape for frame in frames):
            raise DamenetError(f"{self.path} changes size: cut it there, or lower --frames")
        return frames, times

    def _cropped(self, frame: Frame) -> Frame:
        return centre(frame, self.crop_hw) if self.crop_hw else frame


def named_files(
    source: Path, suffixes: frozenset[str], wanted: str, limit: int | None
) -> list[tuple[Path, str]]:
    """The files of these kinds in a folder, or the one file, each with its name below `source`.

    `wanted` says what is needed, should there be none.
    """
    if not source.exists():
        raise DamenetError(f"{source} does not exist")
    if source.is_dir():
        found = [(p, p.relative_to(source).as_posix()) for p in visible_files(source, suffixes)]
    else:
        found = [(source, source.name)] if source.suffix.lower() in suffixes else []
    if not found:
        raise DamenetError(f"{wanted}, and {source} holds none ({', '.join(sorted(suffixes))})")
    return evenly_spread(found, limit)


def played(restorer: Restorer, frames: Sequence[Frame], times: Sequence[float]) -> Iterator[Result]:
    captures = (Capture(Picture(frame), index, times[index]) for index, frame in enumerate(frames))
    return restorer.stream(captures, live=False)
