"""Join a source, the restorer and the outputs, and run until the source ends or a stop is asked."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from threading import Event, Thread

from tqdm import tqdm

from damenet.configs.stream import StreamConfig
from damenet.core.sizes import size_within
from damenet.errors import DamenetError
from damenet.runtime.app.journal import Journal
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.stand_in import AnyRestorer, StandIn
from damenet.runtime.app.status import Status
from damenet.runtime.app.watchers import Watchers
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.outputs.outputs import Outputs
from damenet.runtime.live.outputs.overlay import VIEWS, View
from damenet.runtime.live.outputs.plan import Plan
from damenet.runtime.live.outputs.window import Window
from damenet.runtime.restorer import Result

logger = logging.getLogger(__name__)

_POLL_S, _WINDOW_POLL_S = 0.1, 0.01
_REPORT_S = 1.0
_LAST_FRAME_WAIT_S = 0.2
_OUTPUT_WAIT_S = 5.0


class Pipeline:
    """Decoding, inference and each output have their own threads. `run`'s thread only watches, so
    a stop never waits for a frame.

    `on_result` gets each result once the outputs have it, and holds up the next frame until it
    returns; it replaces the progress bar. Each of `on_status` is called every second.
    """

    def __init__(
        self,
        config: StreamConfig,
        source: Source,
        restorer: AnyRestorer,
        plan: Plan,
        draw: View | None = None,
        on_result: Callable[[Result], object] | None = None,
        on_status: Sequence[Callable[[Status], None]] = (),
    ) -> None:
        self.monitor = Monitor(restorer, source, config.model)
        self.stopped = False
        """Whether `stop` was called."""
        self.started = Event()
        """Set once `run` has opened everything, and is past any mistake in the settings."""
        self._config, self._source, self._restorer, self._plan = config, source, restorer, plan
        self._draw = draw or VIEWS[config.view or "restored"]
        self._on_result = on_result
        self._on_status = [*on_status, *([Journal().report] if source.live else [])]
        self._ended = Event()
        self._error: Exception | None = None

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self.stopped = True

    def run(self) -> None:
        """Raises DamenetError, once every file is closed, if any part failed."""
        config, source, running = self._config, self._source, self.monitor.running
        # A preview that is the only output is not one that the run can do without.
        seen = bool(config.output or config.raw_output or config.telemetry or self._on_result)
        watchers = Watchers(config, self.monitor, source.live and (seen or config.window))
        with ExitStack() as stack:
            stack.enter_context(closing(self.monitor))
            stack.enter_context(watchers).open(self._plan, self._draw)
            window = stack.enter_context(closing(Window(self._draw))) if config.window else None
            outputs = Outputs(
                self._plan,
                self._draw,
                source.fps,
                source.live,
                config.bitrate_kbps,
                source,
                running.model_id,
            )
            self.monitor.watch_outputs(lambda: outputs.states)
            worker = Thread(target=self._restore, args=(outputs,), name="restore", daemon=True)
            worker.start()
            self.started.set()
            if source.live and running.backend:
                logger.info("model %s, id %s: %s on %s, in %s", *running)
            try:
                self._watch(outputs, watchers, window)
            finally:
                whole_file = self._ended.is_set() and not source.live
                self._ended.set()
                if source.live:
                    self.monitor.end()
                worker.join(_LAST_FRAME_WAIT_S)
                outputs.close(None if whole_file else _OUTPUT_WAIT_S)
                source.close()
        self._summarise(outputs)
        if self._error:
            raise self._error
        no_model = [self._restorer.reason] if isinstance(self._restorer, StandIn) else []
        if failures := [*no_model, *watchers.failures.values(), *outputs.failures]:
            raise DamenetError("; ".join(failures))

    def _restore(self, outputs: Outputs) -> None:
        source, most = self._source, self._config.max_frames
        total = min(filter(None, (source.frame_count, most)), default=None)
        in_hand: deque[Capture] = deque()

        def captures() -> Iterator[Capture]:
            for capture in islice(source, most):
                in_hand.append(capture)
                self.monitor.take()
                picture = capture.picture  # a live source has scaled it already, on another core
                size_hw = size_within(picture.size_hw, self._config.size)
                yield replace(capture, picture=picture.scaled(size_hw))

        try:
            hidden = bool(source.live or self._on_result) or None  # None: unless on a terminal
            with tqdm(total=total, unit="frame", leave=False, disable=hidden) as bar:
                for result in self._restorer.stream(captures(), live=source.live):
                    if self._ended.is_set():
                        return
                    outputs.write(result, in_hand.popleft())
                    self.monitor.update(result)
                    if self._on_result:
                        self._on_result(result)
                    bar.update()
        except Exception as error:
            if not self._ended.is_set():
                self._error = error
        finally:
            self._ended.set()

    def _watch(self, outputs: Outputs, watchers: Watchers, window: Window | None) -> None:
        config = self._config
        watched = config.preview or config.window or config.mavlink or self._on_result
        report_at_s = 0.0
        while not self.stopped and not self._ended.wait(_WINDOW_POLL_S if window else _POLL_S):
            if not self._source.live and outputs.failures:
                return
            if outputs.all_hopeless and not watched:
                return
            if time.monotonic() >= report_at_s:
                report_at_s = time.monotonic() + _REPORT_S
                watchers.retry()
                status = self.monitor.status()
                for report in self._on_status:
                    report(status)
            key = window.show(self.monitor.latest, self.monitor.status().signal) if window else ""
            if key == "q":
                self.stop()
            elif key == "b":
                self.monitor.change({"bypass": not self.monitor.bypass}, "the window")

    def _summarise(self, outputs: Outputs) -> None:
        for line in self.monitor.tally.summary():
            logger.info("%s", line)
        if not self._source.live:  # a live run has logged them in its status
            for problem in self.monitor.status().idle_controls:
                logger.warning("%s", problem)
        elif self.monitor.latest is None:
            logger.warning("no frame of %s was restored or sent", self._source.name)
        for name, count in outputs.dropped.items():
            logger.warning("%s could not keep up, and missed %d frames", name, count)
