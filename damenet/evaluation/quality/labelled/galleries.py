"""Keep the pictures in which restoring lost most boxes, and found most, with the boxes drawn."""

from collections.abc import Sequence

import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.evaluation.quality.labelled.scores import CLEAN_PICTURE, Trial
from damenet.evaluation.quality.labelled.yolo import Corners
from damenet.evaluation.quality.methods import shown
from damenet.evaluation.quality.report.parts import Figure, Gallery, shrunk
from damenet.evaluation.quality.scores import INPUT, RESTORED

_KEY = (
    "The boxes are the labels. White is found, as in the input. Green is found, and was not in the "
    "input. Red was found in the input, and is lost. A box that neither finds is not drawn."
)
_BGR = {(True, True): (255, 255, 255), (False, True): (60, 230, 60), (True, False): (40, 40, 255)}
"""By whether a box is found in the input, and in this picture."""


class Galleries:
    def __init__(self) -> None:
        self.lost = Gallery("lost", "Where most was lost", _KEY, 6)
        self.found = Gallery("found", "Where most was found", _KEY, 6)

    def offer(
        self,
        name: str,
        frames: dict[str, Frame],
        boxes: Sequence[tuple[str, Corners]],
        trial: Trial,
    ) -> None:
        before, after = trial[INPUT].found, trial[RESTORED].found
        found, lost = len(after - before), len(before - after)
        pictures = {
            method: _drawn(frame, boxes, before, trial[method].found)
            for method, frame in shown(frames, {m: len(trial[m].found) for m in trial}).items()
            if method != CLEAN_PICTURE
        }
        for gallery, count in ((self.lost, lost), (self.found, found)):
            if count:
                gallery.offer(-count, Figure(name, f"{found} found, {lost} lost", pictures))


def _drawn(
    frame: Frame, boxes: Sequence[tuple[str, Corners]], before: set[int], after: set[int]
) -> Frame:
    picture = shrunk(frame)
    for index in before | after:
        corners = np.rint(np.reshape(boxes[index][1], (2, 2)) * picture.shape[1::-1]).astype(int)
        state = index in before, index in after
        cv2.rectangle(
            picture, corners[0].tolist(), corners[1].tolist(), _BGR[state], 1 if all(state) else 3
        )
    return picture
