"""A window on the desktop, where OpenCV has one. Only the main thread may draw it."""

import os
import re
import sys

import cv2

from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.restorer import Result

_TITLE = "damenet (b: bypass, q: quit)"


def why_no_window() -> str | None:
    if not re.search(r"GUI:\s+(?!NONE)\w", cv2.getBuildInformation()):
        return "this OpenCV was built without one"
    # Qt aborts the process when it finds no display, so trying is not an option.
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        return "there is no display"
    return None


class Window:
    def __init__(self, draw: View) -> None:
        self._draw = draw
        self._shown: Result | None = None
        self._fresh = True

    def show(self, result: Result | None, fresh: bool = True) -> str:
        """Draw `result` if it is new, in grey unless `fresh`. Returns the key pressed, if any."""
        if result is None:
            return ""
        if self._shown is None:
            cv2.namedWindow(_TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO)
        if result is not self._shown or fresh != self._fresh:
            picture = self._draw(result).bgr
            cv2.imshow(_TITLE, picture if fresh else cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) // 3)
            self._shown, self._fresh = result, fresh
        key = cv2.waitKey(1) & 0xFF
        return {ord("b"): "b", ord("q"): "q", 27: "q"}.get(key, "")

    def close(self) -> None:
        if self._shown is not None:
            cv2.destroyAllWindows()
