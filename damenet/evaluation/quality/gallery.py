"""The report's before and after pictures: one for each task, of a bounded size."""

from dataclasses import dataclass

from damenet.core.frames import Frame
from damenet.evaluation.quality.samples import Sample
from damenet.evaluation.quality.tally import row_name
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import TASKS

CROP_HW = (256, 384)
MAX_EXAMPLES = len(TASKS)


@dataclass(frozen=True)
class Example:
    name: str
    before: Frame
    after: Frame
    before_db: float
    after_db: float


class Gallery:
    """Tasks take the photos in turn, so that no picture is chosen for its score."""

    def __init__(self, photo_count: int) -> None:
        self._photo_count = photo_count
        self._turns: dict[str, int] = {}
        self.examples: dict[str, Example] = {}

    def offer(self, sample: Sample, restored: Frame) -> None:
        task = row_name(sample.task)
        if task not in self._turns:
            if len(self._turns) == MAX_EXAMPLES:
                return
            self._turns[task] = len(self._turns) % self._photo_count
        elif sample.photo_index != self._turns[task]:
            return
        self.examples[task] = Example(
            sample.name,
            _centre(sample.degraded),
            _centre(restored),
            psnr(sample.degraded, sample.clean),
            psnr(restored, sample.clean),
        )


def _centre(frame_bgr: Frame) -> Frame:
    """A crop at native size: shrinking would erase noise, blur and blocking."""
    (height, width), (rows, columns) = frame_bgr.shape[:2], CROP_HW
    top, left = max(0, (height - rows) // 2), max(0, (width - columns) // 2)
    return frame_bgr[top : top + rows, left : left + columns].copy()
