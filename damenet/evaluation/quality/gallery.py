"""The report's before and after pictures: the worst, the best, and one for each task."""

from dataclasses import dataclass

from damenet.core.frames import Frame
from damenet.evaluation.quality.samples import Sample
from damenet.evaluation.quality.scores import HARMLESS_DB
from damenet.evaluation.quality.tally import row_name
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import CLEAN, TASKS

CROP_HW = (256, 384)
MAX_EXAMPLES = len(TASKS)
MAX_EXTREMES = 3


@dataclass(frozen=True)
class Example:
    name: str
    before: Frame
    after: Frame
    before_db: float
    after_db: float
    task: str = ""

    @property
    def gain_db(self) -> float:
        return self.after_db - self.before_db


class Gallery:
    def __init__(self, photo_count: int) -> None:
        self._photo_count = photo_count
        self._turns: dict[str, int] = {}
        self._extremes: list[Example] = []
        self.examples: dict[str, Example] = {}
        """Tasks take the photos in turn, so that none of these is chosen for its score."""
        self.harmed: list[Example] = []
        """The clean pictures that changed most."""

    @property
    def worst(self) -> list[Example]:
        """The degraded pictures that gained least."""
        return self._extremes[: (len(self._extremes) + 1) // 2]

    @property
    def best(self) -> list[Example]:
        return self._extremes[len(self.worst) :][::-1]

    def offer(
        self, sample: Sample, restored: Frame, scores_db: tuple[float, float] | None = None
    ) -> None:
        """`scores_db` are the PSNR before and after, if the caller has them already."""
        task, frames = row_name(sample.task), (sample.degraded, restored)
        before_db, after_db = scores_db or (psnr(frame, sample.clean) for frame in frames)
        before, after = map(centre, frames)
        example = Example(sample.name, before, after, before_db, after_db, task)
        if sample.task != CLEAN:
            self._extremes = sorted([*self._extremes, example], key=lambda each: each.gain_db)
            del self._extremes[MAX_EXTREMES:-MAX_EXTREMES]
        elif after_db <= HARMLESS_DB:
            self.harmed = sorted([*self.harmed, example], key=lambda each: each.after_db)
            del self.harmed[MAX_EXTREMES:]
        if task not in self._turns and len(self._turns) < MAX_EXAMPLES:
            self._turns[task] = len(self._turns) % self._photo_count
            self.examples[task] = example
        elif sample.photo_index == self._turns.get(task):
            self.examples[task] = example


def centre(frame_bgr: Frame, size_hw: tuple[int, int] = CROP_HW) -> Frame:
    """A crop at native size: shrinking would erase noise, blur and blocking."""
    (height, width), (rows, columns) = frame_bgr.shape[:2], size_hw
    # Even corners keep the grid on which video stores colour.
    top, left = max(0, (height - rows) // 4 * 2), max(0, (width - columns) // 4 * 2)
    return frame_bgr[top : top + rows, left : left + columns].copy()
