"""The Python API: restore a picture or a stream, and never lose a frame to a fault."""

import logging
import math
import time
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import BackendName, open_backend
from damenet.runtime.capture import NOMINAL_FPS, Capture, check_frame
from damenet.runtime.model import Model
from damenet.runtime.session.steadiness import Memory, advance
from damenet.runtime.watchdog import FILE_PATIENCE, LIVE_PATIENCE, Watchdog, WatchedBackend

from damenet.core.factors import FACTORS
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.weights import SHIPPED_BUNDLE

Mode = Literal["restored", "clean", "bypass", "fault"]

_log = logging.getLogger(__name__)
_FAULT_LOG_INTERVAL_S = 10.0


@dataclass(frozen=True, slots=True)
class Result:
    frame: Frame
    """(H, W, 3) uint8 BGR. Unless `mode` is "restored" this is `raw` itself, not a copy."""
    raw: Frame
    scores: dict[str, float]
    """A probability for each factor; all 0 in bypass and on a fault, when nothing was measured."""
    active: tuple[str, ...]
    """The factors being removed."""
    mode: Mode
    index: int
    time: float
    """Seconds: the Unix time of capture when live, else the position in the file."""
    latency_ms: float
    """Until this result: from capture when live, else from when the frame was handed over."""
    dropped: int
    fault: str | None = None
    """What went wrong, when `mode` is "fault"."""


class Restorer:
    """Restores frames with a bundle, by default the shipped one. Any thread may call it.

    `backend` is "auto", "tensorrt", "onnxruntime", or an open Backend, which its owner closes.
    """

    def __init__(self, bundle: str | Path | None = None, backend: str | Backend = "auto") -> None:
        folder = SHIPPED_BUNDLE if bundle is None else Path(bundle)
        self.backend = (
            backend
            if isinstance(backend, Backend)
            else open_backend(folder, cast(BackendName, backend))
        )
        self.bypass = False
        """While true, frames go out raw and the backend is not called. Any thread may set it."""
        self.faults = 0
        """How many frames have gone out raw because of a fault."""
        watchdog = Watchdog(self.backend)
        self._live_model = Model(WatchedBackend(watchdog, LIVE_PATIENCE))
        self._file_model = Model(WatchedBackend(watchdog, FILE_PATIENCE))
        self._fault_logged_at = -math.inf
        self._release = weakref.finalize(self, watchdog.close, self.backend is not backend)

    def restore(self, frame: Frame) -> Result:
        """Restore one (H, W, 3) uint8 BGR picture of any size, with no memory of others."""
        return self._process(Capture(frame, 0, 0.0), None, age_s=None)[0]

    def stream(self, frames: Iterable[Capture | Frame]) -> Iterator[Result]:
        """One result for each frame, steady over time. Bare arrays count as a 30 fps file."""
        memory = None
        for index, item in enumerate(frames):
            if isinstance(item, Capture):
                result, memory = self._process(item, memory, item.age_s())
            else:
                result, memory = self._process(
                    Capture(item, index, index / NOMINAL_FPS), memory, age_s=None
                )
            if result.fault:
                self._log_fault(result)
            yield result

    def close(self) -> None:
        self._release()

    def __enter__(self) -> "Restorer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _process(
        self, capture: Capture, memory: Memory | None, age_s: float | None
    ) -> tuple[Result, Memory | None]:
        start = time.perf_counter()
        if not self._release.alive:
            raise DamenetError("this Restorer is closed: make a new one")
        check_frame(capture.frame)
        frame, scores, fault = capture.frame, dict.fromkeys(FACTORS, 0.0), None
        active: tuple[str, ...] = ()
        mode: Mode
        if self.bypass:
            mode, memory = "bypass", None
        else:
            model = self._file_model if age_s is None else self._live_model
            try:
                memory, frame = advance(model, memory, capture.frame, capture.time)
            except Exception as error:  # whatever it is, a pilot needs the picture more
                mode, fault = "fault", _one_line(error)
                self.faults += 1
            else:
                scores = dict(zip(FACTORS, memory.perception.scores.tolist(), strict=True))
                if memory.correction:
                    switches = zip(FACTORS, memory.correction.mask, strict=True)
                    active = tuple(factor for factor, on in switches if on)
                mode = "restored" if active else "clean"
        result = Result(
            frame=frame,
            raw=capture.frame,
            scores=scores,
            active=active,
            mode=mode,
            index=capture.index,
            time=capture.time,
            latency_ms=1000 * ((age_s or 0.0) + time.perf_counter() - start),
            dropped=capture.dropped,
            fault=fault,
        )
        return result, memory

    def _log_fault(self, result: Result) -> None:
        if time.monotonic() - self._fault_logged_at >= _FAULT_LOG_INTERVAL_S:
            self._fault_logged_at = time.monotonic()
            _log.warning(
                "frame %d goes out raw (fault %d): %s", result.index, self.faults, result.fault
            )


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, DamenetError) else f"{type(error).__name__}: {text}"
