"""Keep a live picture going when its model cannot be opened."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from damenet.runtime.capture import Capture
from damenet.runtime.restore.result import raw_result
from damenet.runtime.restorer import Restorer, Result


class StandIn:
    """In a Restorer's place: it holds the controls, and gives every frame raw, as a fault."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.tiers: tuple[str, ...] = ()
        self.bypass, self.tier, self.strength, self.min_fps = False, "auto", 1.0, 0.0
        self.factors: Mapping[str, str] = {}
        self.protected: Sequence[tuple[int, int, int, int]] = ()

    def stream(self, frames: Iterable[Capture], live: bool | None = None) -> Iterator[Result]:
        for capture in frames:
            latency_ms, fault = (
                1000 * (capture.age_s() or 0.0),
                None if self.bypass else self.reason,
            )
            yield raw_result(capture, "fault" if fault else "bypass", latency_ms, fault)

    def close(self) -> None:
        """There is nothing to release."""


AnyRestorer: TypeAlias = Restorer | StandIn
