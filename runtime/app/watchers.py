"""Open the preview and the MAVLink camera. In flight, neither is worth losing the picture for."""

import logging
import time
from contextlib import ExitStack, closing

from damenet.configs.stream import StreamConfig
from damenet.errors import DamenetError
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.preview.server import PreviewServer
from damenet.runtime.app.status import Problem
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.outputs.plan import Plan

logger = logging.getLogger(__name__)

RETRY_S = 2.0


class Watchers(ExitStack):
    def __init__(self, config: StreamConfig, monitor: Monitor, can_do_without: bool) -> None:
        super().__init__()
        self.failures: dict[str, str] = {}
        """Why each one that is not open is not."""
        self._config, self._monitor, self._can_do_without = config, monitor, can_do_without
        self._retry_at_s = 0.0

    def open(self, plan: Plan, draw: View) -> None:
        self._open_preview()
        try:
            if self._config.mavlink is not None:
                from damenet.runtime.app.mavlink.camera import MavlinkCamera

                self.enter_context(closing(MavlinkCamera(self._config, self._monitor, plan, draw)))
        except ModuleNotFoundError as error:
            if not self._can_do_without:
                raise
            fix = "pip install '.[mavlink]'"
            self._fail("MAVLink", f"--mavlink needs {error.name}, of the mavlink extra: {fix}")

    def retry(self) -> None:
        """A port may come free, or a network interface come up."""
        if "preview" in self.failures and time.monotonic() >= self._retry_at_s:
            self._open_preview()

    def _open_preview(self) -> None:
        if self._config.preview is None:
            return
        try:
            self.enter_context(closing(PreviewServer(self._config.preview, self._monitor)))
        except DamenetError as error:
            if not self._can_do_without:
                raise
            self._retry_at_s = time.monotonic() + RETRY_S
            self._fail("preview", str(error))
        else:
            self.failures.pop("preview", None)
            self._monitor.report("preview", None)

    def _fail(self, name: str, reason: str) -> None:
        if name not in self.failures:
            logger.error("%s; the video goes on without it", reason)
        self.failures[name] = reason
        self._monitor.report(name, Problem(f"no {name}", reason))
