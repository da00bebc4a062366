"""Remember the errors that have mended themselves: each left a gap in a picture or a recording."""

from typing import Any, NamedTuple

from damenet.runtime.app.status import Problem, Status

_MAX_LISTED = 20


class _Past(NamedTuple):
    problem: Problem
    times: int
    total_s: float
    ended_s: float


class History:
    """One thread notes, and any may read. An error that comes back keeps its one entry."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Problem, float]] = {}
        self._past: dict[str, _Past] = {}

    def note(self, status: Status, now_s: float) -> None:
        if status.latest is None:
            return  # waiting for the first frame is no gap
        errors = {each.title: each for each in status.problems if each.level == "error"}
        for title in self._open.keys() - errors:
            problem, began_s = self._open.pop(title)
            _, times, total_s, _ = self._past.get(title, _Past(problem, 0, 0, 0))
            self._past[title] = _Past(problem, times + 1, total_s + now_s - began_s, now_s)
        for title, problem in errors.items():
            # A picture is called lost only some time after its last frame, and is listed first.
            is_silence = not status.signal and title == next(iter(errors))
            self._open.setdefault(title, (problem, now_s - (status.silent_s if is_silence else 0)))

    def as_json(self, now_s: float) -> list[dict[str, Any]]:
        """The latest first."""
        return [
            {
                "text": problem.text,
                "detail": problem.detail,
                "times": times,
                "total_s": round(total_s, 1),
                "ago_s": round(now_s - ended_s),
            }
            for problem, times, total_s, ended_s in sorted(
                self._past.copy().values(), key=lambda past: -past.ended_s
            )[:_MAX_LISTED]
        ]
