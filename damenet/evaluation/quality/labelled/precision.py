"""Average precision at an overlap of a half (AP50), on a set and on resamplings of it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Floats
from damenet.evaluation.quality.labelled.detector import Detection
from damenet.evaluation.quality.labelled.yolo import Corners

MIN_OVERLAP = 0.5
SURE = 0.5
"""The confidence from which a box counts as found. AP itself has no such threshold."""
DRAWS = 1000


class Matches(NamedTuple):
    """One picture's detections, set against its true boxes."""

    boxes: Counter[str]
    """How many true boxes each class has."""
    detections: list[tuple[str, float, bool]]
    """Each one's class and confidence, and whether it is right."""
    found: set[int]
    """Which true boxes have a sure detection."""


def match(boxes: Sequence[tuple[str, Corners]], detections: Sequence[Detection]) -> Matches:
    """The surest detection first takes the free box of its class that it overlaps most."""
    free, scored, found = dict(enumerate(boxes)), [], set()
    for label, confidence, corners in sorted(detections, key=lambda each: -each.confidence):
        overlaps = [(_overlap(corners, box), i) for i, (name, box) in free.items() if name == label]
        overlap, index = max(overlaps, default=(0, -1))
        scored.append((label, confidence, overlap >= MIN_OVERLAP))
        if overlap >= MIN_OVERLAP:
            del free[index]
            if confidence >= SURE:
                found.add(index)
    return Matches(Counter(name for name, _ in boxes), scored, found)


def resamplings(count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """(1 + DRAWS, count): how often each picture is drawn. The first row is the set itself."""
    return np.vstack([np.ones(count, int), rng.multinomial(count, [1 / count] * count, DRAWS)])


def ap50(pictures: Sequence[Matches], weights: NDArray[np.int64]) -> Floats:
    """In points, for each row of `weights`: the mean over its classes, or NaN with no boxes."""
    total, class_count = np.zeros(len(weights)), np.zeros(len(weights))
    for name in {name for picture in pictures for name in picture.boxes}:
        ranked = sorted(
            (-confidence, is_right, index)
            for index, picture in enumerate(pictures)
            for label, confidence, is_right in picture.detections
            if label == name
        )
        _, right, owners = np.array(ranked).reshape(-1, 3).T
        owners, box_counts = owners.astype(int), weights @ [each.boxes[name] for each in pictures]
        total += [_area(drawn[owners], right) for drawn in weights] / np.maximum(box_counts, 1)
        class_count += box_counts > 0
    return 100 * total / np.where(class_count, class_count, np.nan)


def _area(copies: NDArray[np.int64], right: Floats) -> float:
    """Each right detection adds the best precision that is reached from it on."""
    hits = copies * right
    precision = np.cumsum(hits) / np.maximum(np.cumsum(copies), 1)
    return float(hits @ np.maximum.accumulate(precision[::-1])[::-1])


def _overlap(a: Corners, b: Corners) -> float:
    """Intersection over union."""
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - width * height
    return width * height / union if union else 0
