"""Join a source, the restorer and the outputs, and run until the source ends or a stop is asked."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from threading import Event, Thread

from damenet.configs.stream import StreamConfig
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.preview.server import PreviewServer
from damenet.runtime.capture import Capture
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.encoder import LIVE_BITRATE_KBPS
from damenet.runtime.sinks.outputs import Outputs
from damenet.runtime.sinks.overlay import VIEWS
from damenet.runtime.sinks.plan import Plan
from damenet.runtime.sinks.window import Window
from damenet.runtime.sources import Source
from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.errors import DamenetError

logger = logging.getLogger(__name__)

_POLL_S, _WINDOW_POLL_S = 0.1, 0.01
_LAST_FRAME_WAIT_S = 0.2
_OUTPUT_WAIT_S = 5.0


class Pipeline:
    """Decoding, inference and each output have their own threads. `run`'s thread only watches, so
    a stop never waits for a frame."""

    def __init__(
        self,
        config: StreamConfig,
        source: Source,
        restorer: Restorer,
        plan: Plan,
        draw: Callable[[Result], Frame] | None = None,
    ) -> None:
        self.monitor = Monitor(restorer)
        self.stopped = False
        """Whether `stop` was called."""
        self._config, self._source, self._restorer, self._plan = config, source, restorer, plan
        self._draw = draw or VIEWS[config.view or "restored"]
        self._ended = Event()
        self._error: Exception | None = None

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self.stopped = True

    def run(self) -> None:
        """Raises DamenetError, once every file is closed, if the source or any output failed."""
        config, source = self._config, self._source
        with ExitStack() as stack:
            window = self._open_controls(stack)
            outputs = Outputs(self._plan, self._draw, source.fps, source.live, config.bitrate_kbps)
            worker = Thread(target=self._restore, args=(outputs,), name="restore", daemon=True)
            worker.start()
            try:
                self._watch(outputs, window)
            finally:
                whole_file = self._ended.is_set() and not source.live
                self._ended.set()
                worker.join(_LAST_FRAME_WAIT_S)
                outputs.close(None if whole_file else _OUTPUT_WAIT_S)
                source.close()
        self._summarise(outputs)
        if self._error:
            raise self._error
        if outputs.failures:
            raise DamenetError("; ".join(outputs.failures))

    def check_complete(self) -> None:
        """After `run` on a file: raise DamenetError if it was stopped, or nothing was restored."""
        modes, latest = self.monitor.modes, self.monitor.latest
        if self.stopped:
            raise DamenetError(f"stopped after {modes.total()} frames, which are in the outputs")
        if latest and modes["fault"] == modes.total():
            raise DamenetError(f"no frame could be restored, so the output is raw: {latest.fault}")

    def _open_controls(self, stack: ExitStack) -> Window | None:
        config = self._config
        if config.preview:
            stack.enter_context(closing(PreviewServer(config.preview, self.monitor)))
        if config.mavlink:
            from damenet.runtime.app.mavlink.camera import MavlinkCamera, StreamAdvert

            advert = None
            if self._plan.receivers:
                bitrate_kbps = config.bitrate_kbps or LIVE_BITRATE_KBPS
                advert = StreamAdvert(self._plan.receivers[0].port, bitrate_kbps, self._draw)
            camera = MavlinkCamera(config.mavlink, config.mavlink_system, self.monitor, advert)
            stack.enter_context(closing(camera))
        return stack.enter_context(closing(Window(self._draw))) if config.window else None

    def _restore(self, outputs: Outputs) -> None:
        source, most = self._source, self._config.max_frames
        total = min(filter(None, (source.frame_count, most)), default=None)
        capture: Capture

        def captures() -> Iterator[Capture]:
            nonlocal capture  # the restorer is lazy, so each result is of the latest one
            for capture in islice(source, most):  # noqa: UP028
                yield capture

        try:
            with tqdm(total=total, unit="frame", leave=False, disable=source.live or None) as bar:
                for result in self._restorer.stream(captures()):
                    if self._ended.is_set():
                        return
                    outputs.write(result, capture.duration_s, capture.pixel_aspect)
                    self.monitor.update(result)
                    bar.update()
        except Exception as error:
            if not self._ended.is_set():
                self._error = error
        finally:
            self._ended.set()

    def _watch(self, outputs: Outputs, window: Window | None) -> None:
        config = self._config
        watched = config.preview or config.window or config.mavlink
        while not self.stopped and not self._ended.wait(_WINDOW_POLL_S if window else _POLL_S):
            if not self._source.live and outputs.failures:
                return
            if outputs.all_failing and not watched:
                return
            key = window.show(self.monitor.latest) if window else ""
            if key == "q":
                self.stop()
            elif key == "b":
                self.monitor.bypass = not self.monitor.bypass

    def _summarise(self, outputs: Outputs) -> None:
        latest, modes = self.monitor.latest, self.monitor.modes
        if latest is None:
            return
        counts = [f"{count} {mode}" for mode, count in modes.most_common()]
        if latest.dropped:
            counts.append(f"{latest.dropped} more dropped to stay live")
        logger.info("%d frames: %s", modes.total(), ", ".join(counts))
        for name, count in outputs.dropped.items():
            logger.warning("%s could not keep up, and missed %d frames", name, count)
