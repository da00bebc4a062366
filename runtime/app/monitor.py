"""Follow a running stream, for whoever is watching or steering it."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from damenet.runtime.app.controls import change_controls, read_controls
from damenet.runtime.app.disk import DiskGauge
from damenet.runtime.app.pace import Pace
from damenet.runtime.app.stand_in import AnyRestorer, StandIn
from damenet.runtime.app.status import ModelInUse, Problem, State, Status
from damenet.runtime.app.tally import Tally
from damenet.runtime.capture import NOMINAL_FPS
from damenet.runtime.live.inputs.base import NO_SIGNAL, Source
from damenet.runtime.live.inputs.live import LOSS_S
from damenet.runtime.live.outputs.outputs import OutputState
from damenet.runtime.restorer import Result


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
        self._taken_s: float | None = None
        self._reported: dict[str, Problem] = {}
        self._outputs: Callable[[], Sequence[OutputState]] = tuple
        self._disk = DiskGauge(())
        self._name = "shipped" if bundle is None else str(bundle)
        if isinstance(restorer, StandIn):
            self.report("model", Problem("no model, raw picture", restorer.reason))
        elif reason := restorer.backend.reason:
            self.report("model", Problem("the model is on the CPU", reason, "warning"))

    def watch_outputs(self, states: Callable[[], Sequence[OutputState]]) -> None:
        self._outputs = states
        self._disk = DiskGauge([output.folder for output in states() if output.folder])

    def close(self) -> None:
        self._disk.close()

    def take(self) -> None:
        """A frame has gone to the restorer, so the camera is not to blame for the wait."""
        self._taken_s = self._clock()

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
        self._last, self._taken_s = (result, now_s), None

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
        (latest, at_s), pace, source = self._last, self._pace, self._source
        silent_s = self._clock() - at_s
        # A slow model is not a lost camera.
        flowing = latest is not None and silent_s < LOSS_S + latest.latency_ms / 1000
        state: State = "lost"
        taken_s = self._taken_s
        held_s = 0.0 if taken_s is None else self._clock() - taken_s
        if latest and flowing:
            state = latest.mode
        elif held_s > min(LOSS_S, silent_s / 2):  # nor is a camera's outage the restorer's doing
            state, silent_s = "stalled", held_s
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
            running=self.running,
            tiers=self._restorer.tiers,
            reported=tuple(self._reported.copy().values()),
            loss=Problem(source.loss, source.problem or "") if source else Problem(NO_SIGNAL),
        )

    @property
    def running(self) -> ModelInUse:
        restorer = self._restorer
        if isinstance(restorer, StandIn):
            return ModelInUse(self._name)
        backend, precision = restorer.backend, restorer.precision
        name = f"{self._name} ({backend.manifest.profile}, {precision})"
        return ModelInUse(name, restorer.model_id, backend.name, restorer.device, precision)

    @property
    def latest(self) -> Result | None:
        return self._last[0]

    @property
    def controls(self) -> dict[str, Any]:
        return read_controls(self._restorer)

    @property
    def bypass(self) -> bool:
        return self._restorer.bypass
