"""Tell the pilot the status: figures each second, and words when something changes."""

from typing import Any, get_args

from pymavlink.dialects.v20 import common as mavlink

from damenet.configs.controls import TierChoice
from damenet.core.factors import FACTORS
from damenet.runtime.app.status import ModelInUse, Status

_NAME_BYTES, _TEXT_BYTES = 10, 50
_MAX_CHUNKS = 4
_TIERS = (None, *get_args(TierChoice)[1:])
_RECORDING = {"failed": -1.0, "recording": 1.0}


class Reporter:
    def __init__(self, mav: Any) -> None:
        self._mav = mav
        self._texts_sent = 0
        self._told_state: tuple[int, str] | None = None
        self._told_problems: set[str] = set()
        self._told_model: ModelInUse | None = None

    def start_afresh(self) -> None:
        """For a station that has just connected, and has heard nothing."""
        self._told_state, self._told_problems, self._told_model = None, set(), None

    def report(self, status: Status, uptime_ms: int) -> None:
        for name, value in _figures(status).items():
            self._mav.named_value_float_send(uptime_ms, name.encode()[:_NAME_BYTES], value)
        if status.running.backend and status.running != self._told_model:
            self._told_model = model = status.running
            text = f"model {model.model_id} on {model.device}, in {model.precision}"
            self.say(mavlink.MAV_SEVERITY_INFO, text)
        problems = {problem.title: problem for problem in status.problems}
        for title in sorted(self._told_problems - problems.keys()):
            # Without frames there is no telling whether, say, the rate has recovered.
            if status.signal:
                self.say(mavlink.MAV_SEVERITY_INFO, f"over now: {title}")
        for title, problem in problems.items():
            if title not in self._told_problems:
                self.say(mavlink.MAV_SEVERITY_WARNING, problem.text)
                if problem.detail:  # apart, since a station reads warnings aloud
                    self.say(mavlink.MAV_SEVERITY_INFO, problem.detail)
        state = _in_words(status)
        if state and state != self._told_state:
            self.say(*state)
        self._told_state, self._told_problems = state, set(problems)

    def say(self, severity: int, text: str) -> None:
        """Long text goes in chunks, of which the last is the one that is not full."""
        data = f"damenet: {text}".encode("ascii", "replace")[: _MAX_CHUNKS * _TEXT_BYTES - 1]
        if len(data) <= _TEXT_BYTES:
            self._mav.statustext_send(severity, data)
            return
        self._texts_sent = self._texts_sent % 0xFFFF + 1
        for number, start in enumerate(range(0, len(data) + 1, _TEXT_BYTES)):
            chunk = data[start : start + _TEXT_BYTES]
            self._mav.statustext_send(severity, chunk, self._texts_sent, number)


def _in_words(status: Status) -> tuple[int, str] | None:
    """None where a problem says it."""
    frame = status.current
    if frame is None or frame.mode == "fault":
        return None
    if frame.mode == "bypass":
        return mavlink.MAV_SEVERITY_NOTICE, "bypass, raw picture"
    if status.controls["strength"] == 0:
        return mavlink.MAV_SEVERITY_NOTICE, "strength 0, raw picture"
    if frame.left:
        return mavlink.MAV_SEVERITY_NOTICE, f"{' + '.join(frame.left)} not removed"
    return mavlink.MAV_SEVERITY_INFO, "restoration on"


def _figures(status: Status) -> dict[str, float]:
    values = {
        "bypass": float(status.controls["bypass"]),
        "fps": status.fps,
        "tier": float(_TIERS.index(status.tier)),
        "recording": _RECORDING.get(status.recording, 0.0),
    }
    if frame := status.current:
        values |= frame.scores | {"latency_ms": frame.latency_ms}
        values["left"] = float(sum(1 << FACTORS.index(factor) for factor in frame.left))
    if status.free_disk_gb is not None:
        values["disk_gb"] = status.free_disk_gb
    return values
