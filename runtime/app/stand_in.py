"""Keep a live picture going when its model cannot be opened."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from damenet.core.factors import FACTORS
from damenet.errors import DamenetError
from damenet.runtime.capture import Capture
from damenet.runtime.restorer import Restorer, Result

logger = logging.getLogger(__name__)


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
            bypass = self.bypass
            yield Result(
                frame=capture.frame,
                raw=capture.frame,
                scores=dict.fromkeys(FACTORS, 0.0),
                active=(),
                mode="bypass" if bypass else "fault",
                index=capture.index,
                time=capture.time,
                latency_ms=1000 * (capture.age_s() or 0.0),
                dropped=capture.dropped,
                fault=None if bypass else self.reason,
            )

    def close(self) -> None:
        """There is nothing to release."""


AnyRestorer: TypeAlias = Restorer | StandIn
AnyRestorerT = TypeVar("AnyRestorerT", bound=AnyRestorer)


def or_stand_in(open_restorer: Callable[[], Restorer]) -> AnyRestorer:
    try:
        return open_restorer()
    except Exception as error:  # whatever it is, a pilot needs the picture more
        text = " ".join(str(error).split())
        reason = text if isinstance(error, DamenetError) else f"{type(error).__name__}: {text}"
        logger.error("cannot open the model, so the raw picture goes out: %s", reason)
        return StandIn(reason)
