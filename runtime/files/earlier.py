"""Judge the files that lie where a run will write: which are in its way, and which are done."""

import filecmp
import logging
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np

from damenet.configs.stream import StreamConfig
from damenet.core.frames import Floats, Frame
from damenet.core.video import count_frames, read_frames
from damenet.errors import DamenetError
from damenet.runtime.files.jobs import Job, Jobs
from damenet.runtime.files.outputs import Rule, clash, holds_data
from damenet.runtime.files.photos.reading import MAX_FILE_BYTES, read_photo
from damenet.runtime.files.progress import Progress
from damenet.runtime.files.receipts import digest, read_receipt
from damenet.runtime.files.sidecars import Sidecars
from damenet.runtime.live.recording.telemetry import is_stream

logger = logging.getLogger(__name__)

# A photo's tag, and the setting of ours that x264 and x265 write into a clip.
_MARK = re.compile(rb"Restored by damenet|keyint=(infinite|2147483647)")
_CLIP_START_BYTES = 8 << 20
_THUMBNAIL_WH = (48, 48)
_FLAT_VARIANCE = 0.5
_LEAST_LIKENESS = 0.75


class EarlierFiles:
    def __init__(self, config: StreamConfig, jobs: Jobs, rule: Rule) -> None:
        self._config, self._jobs, self._rule = config, jobs, rule
        self._most_frames = config.max_frames or math.inf
        self._unproven: set[Path] = set()

    @cached_property
    def all_sources(self) -> str:
        """A fingerprint of all the inputs, which is their telemetry's source."""
        sources = ""
        for job in self._jobs:
            with suppress(OSError):
                sources = digest(sources + self._rule.fingerprint(job.path))
        return sources

    def _name_strays(self, job: Job, sidecars_in: Callable[[Path], Sidecars]) -> None:
        """Another flight's position file would pass for this output's."""
        own = {self._config.telemetry, *(copy for _, copy in job.copies)}
        for target in job.targets:
            for stray in set(sidecars_in(target.parent).of(target)) - own:
                logger.warning("%s is not from %s, yet will pass for its sidecar", stray, job.path)

    def refuse_clashes(self, progress: Progress | None) -> None:
        config, clashes, lines = self._config, [], 0.0
        sidecars_in = lru_cache(maxsize=1)(Sidecars.within)
        for job in self._jobs:
            self._name_strays(job, sidecars_in)
            lines += 1 if job.is_photo else self._most_frames
            with suppress(OSError):  # an input that cannot be read is named in its turn
                for target in filter(holds_data, job.targets):
                    is_stale = progress and progress.is_stale(target)
                    if config.resume and not is_stale and self._seems_done(job, target):
                        self._unproven.add(target)
                    elif not (config.overwrite or self._is_free(job, target)):
                        clashes.append(target)
                for sidecar, copy in () if config.overwrite else job.copies:
                    is_free = self._rule.is_free(copy, self._rule.fingerprint(sidecar))
                    if not (is_free or filecmp.cmp(sidecar, copy, shallow=False)):
                        clashes.append(copy)
        if (path := config.telemetry) and not (
            config.overwrite or config.resume or is_stream(path)
        ):
            clashes += [] if self._rule.is_free(path, self.all_sources, lines) else [path]
        if clashes:
            raise clash(list(dict.fromkeys(clashes)))
        if self._unproven:
            logger.warning(
                "%d of the outputs show their inputs but have no record of their settings, so they "
                "stay as they are: to make them again, use --overwrite in place of --resume",
                len(self._unproven),
            )

    def is_done(self, job: Job, settings: str) -> bool:
        """Ask after `refuse_clashes`."""

        def is_done(target: Path) -> bool:
            receipt, source = self._rule.receipt(target), self._rule.fingerprint(job.path)
            if receipt and (receipt.source, receipt.settings) == (source, settings):
                return receipt.whole or receipt.frames >= self._most_frames
            return target in self._unproven

        return self._config.resume and bool(job.targets) and all(map(is_done, job.targets))

    def _is_free(self, job: Job, target: Path) -> bool:
        frames = math.inf if self._config.resume else self._most_frames  # a longer one is skipped
        return self._rule.is_free(target, self._rule.fingerprint(job.path), frames)

    def _seems_done(self, job: Job, target: Path) -> bool:
        """Of a file with no true receipt: one from version 0.1.0, or copied or tagged since."""
        stated, source = read_receipt(target), self._rule.fingerprint(job.path)
        if self._rule.receipt(target) or (stated and stated.source != source):
            return False
        return _seems_restored(job, target, self._config.view in (None, "restored"))


def _seems_restored(job: Job, target: Path, same_view: bool) -> bool:
    """Whether a file bears our mark and shows the job's scene, at full length. That is reason to
    skip the job, and never to replace the file."""
    with suppress(OSError, DamenetError):
        if job.is_photo and filecmp.cmp(job.path, target, shallow=False):
            return True
        with target.open("rb") as file:
            start = file.read(MAX_FILE_BYTES if job.is_photo else _CLIP_START_BYTES)
        if not (_MARK.search(start) or target.suffix.lower() == ".bmp"):
            return False
        if job.is_photo:
            frames = [read_photo(path).pixels.frame() for path in (job.path, target)]
        elif count_frames(target) == (count := count_frames(job.path)):
            frames = [read_frames(path, count // 2, 1)[0] for path in (job.path, target)]
        else:
            return False
        return not (same_view or job.is_photo) or _likeness(*map(_detail, frames)) > _LEAST_LIKENESS
    return False


def _detail(frame_bgr: Frame) -> Floats:
    """What restoring leaves much as it is: the pattern at a middle scale, without the light."""
    small = cv2.resize(frame_bgr, _THUMBNAIL_WH, interpolation=cv2.INTER_AREA).mean(axis=2)
    return small - cv2.GaussianBlur(small, (0, 0), 4)


def _likeness(first: Floats, second: Floats) -> float:
    """Their correlation, which is 1 if both are flat."""
    spread = first.std() * second.std()
    return float((np.mean(first * second) + _FLAT_VARIANCE) / (spread + _FLAT_VARIANCE))
