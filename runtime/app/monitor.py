"""Follow a running stream, for whoever is watching or steering it."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from damenet.runtime.app.controls import change_controls, read_controls
from damenet.runtime.app.disk import DiskGauge
from damenet.runtime.app.pace import Pace
from damenet.runtime.app.stand_in import AnyRestorer, StandIn
from damenet.runtime.app.status import Problem, State, Status
from damenet.runtime.app.tally import Tally
from damenet.runtime.capture import NOMINAL_FPS
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.outputs import OutputState
from damenet.runtime.sources import Source
from damenet.runtime.sources.live import LOSS_S


class Monitor:
    """One thread updates it, and any may read it or change the controls."""

    def __init__(
        self,
        restorer: AnyRestorer,
        source: Source | None = None,
        bundle: Path | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.tally = Tally()
        self._restorer, self._source, self._clock = restorer, source, clock
        self._pace = Pace()
        self._last: tuple[Result | None, float] = None, clock()
        self._in_hand = False
        self._reported: dict[str, Problem] = {}
        self._outputs: Callable[[], Sequence[OutputState]] = tuple
        self._disk = DiskGauge(())
        self._model = "shipped" if bundle is None else str(bundle)
        self._backend: str | None = None
        if isinstance(restorer, StandIn):
            self.report("model", Problem("no model, raw picture", restorer.reason))
        else:
            backend = restorer.backend
            self._model += f" ({backend.manifest.profile}, {backend.manifest.precision})"
            self._backend = backend.name
            if backend.reason:
                self.report("model", Problem("the model is on the CPU", backend.reason, "warning"))

    def watch_outputs(self, states: Callable[[], Sequence[OutputState]]) -> None:
        self._outputs = states
        self._disk = DiskGauge([output.folder for output in states() if output.folder])

    def close(self) -> None:
        self._disk.close()

    def take(self) -> None:
        """A frame has gone to the restorer, so the camera is not to blame for the wait."""
        self._in_hand = True

    def update(self, result: Result) -> None:
        now_s, (last, last_s) = self._clock(), self._last
        live = self._source is None or self._source.live
        frame_s = 1 / (self._source.fps if self._source else NOMINAL_FPS)
        waited_s = now_s - last_s - result.latency_ms / 1000
        if last is None:
            duration_s = frame_s
        elif not live:
            duration_s = max(0.0, result.time - last.time)
        elif waited_s > LOSS_S + frame_s:
            duration_s, self._pace = frame_s, Pace()
            self.tally.add_outage(waited_s)
        else:
            duration_s = now_s - last_s
        self._pace.add(now_s, result.dropped, self._restorer.min_fps, result.latency_ms / 1000)
        self.tally.add(result, duration_s)
        self._last, self._in_hand = (result, now_s), False

    def end(self) -> None:
        """Count a loss of signal that the run ends in."""
        status = self.status()
        if status.latest and status.state == "lost":
            self.tally.add_outage(status.silent_s)

    def report(self, topic: str, problem: Problem | None) -> None:
        """State a problem, in place of the last on that topic. None withdraws it."""
        if problem is None:
            self._reported.pop(topic, None)
        else:
            self._reported[topic] = problem

    def change(self, changes: Mapping[str, Any], origin: str) -> None:
        """Raises DamenetError if a value is refused."""
        change_controls(self._restorer, changes, origin)

    def picture(self) -> tuple[Result | None, float]:
        """The last result, and the seconds since its frame came in."""
        result, at_s = self._last
        return result, self._clock() - at_s + (result.latency_ms / 1000 if result else 0.0)

    def status(self) -> Status:
        (latest, at_s), pace = self._last, self._pace
        silent_s = self._clock() - at_s
        flowing = latest is not None and self._is_recent(latest, silent_s)
        state: State = "stalled" if self._in_hand else "lost"
        if latest and flowing:
            state = latest.mode
        return Status(
            state=state,
            latest=latest,
            silent_s=silent_s,
            fps=pace.fps if flowing else 0.0,
            source_fps=pace.source_fps if flowing else 0.0,
            behind=flowing and pace.behind,
            controls=self.controls,
            outputs=tuple(self._outputs()),
            free_disk_gb=self._disk.free_gb,
            model=self._model,
            backend=self._backend,
            tiers=self._restorer.tiers,
            reported=tuple(self._reported.copy().values()),
            source_problem=self._source.problem if self._source else None,
        )

    @property
    def latest(self) -> Result | None:
        return self._last[0]

    @property
    def modes(self) -> Counter[str]:
        return self.tally.modes

    @property
    def fps(self) -> float:
        return self._pace.fps

    @property
    def has_signal(self) -> bool:
        latest, at_s = self._last
        return latest is not None and self._is_recent(latest, self._clock() - at_s)

    @property
    def controls(self) -> dict[str, Any]:
        return read_controls(self._restorer)

    @property
    def bypass(self) -> bool:
        return self._restorer.bypass

    @bypass.setter
    def bypass(self, on: bool) -> None:
        self._restorer.bypass = on

    @staticmethod
    def _is_recent(latest: Result, silent_s: float) -> bool:
        return silent_s < LOSS_S + latest.latency_ms / 1000  # a slow model is not a lost camera
