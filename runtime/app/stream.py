"""`damenet stream` from Python: the same outputs and controls, and each result for a detector."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

from damenet.configs.stream import StreamConfig, load_stream_config
from damenet.errors import DamenetError
from damenet.runtime.app.controls import apply_controls
from damenet.runtime.app.handoff import Handoff
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.stand_in import or_stand_in
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import plan_outputs, refuse_overlap
from damenet.runtime.sources import open_source

_POLL_S = 0.02
_COMMAND_ONLY = ("demo", "window", "survey", "resume")


def open_stream(
    source: int | str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "Stream":
    """Start restoring `source`, which is anything that `open_source` takes.

    `settings` are the flags of `damenet stream`, with underscores, and win over the `config` file.
    """
    if source is not None:
        settings["input"] = str(source) if isinstance(source, int) else source
    path = None if config is None else Path(config)
    flags = {name: _paths_as_text(value) for name, value in settings.items()}
    loaded = load_stream_config(path, flags, "open_stream")
    refuse_overlap(filter(None, [loaded.telemetry]), path)
    return Stream(loaded)


class Stream:
    """Runs in its own threads until it is closed, or its file ends. Iterate it for the results.

    From a live source each is the newest, so a slow reader never slows the outputs. From a file
    none is skipped. Their frames are the reader's own, to draw on or keep.
    """

    def __init__(self, config: StreamConfig) -> None:
        if refused := [name for name in _COMMAND_ONLY if getattr(config, name)]:
            raise DamenetError(f"{refused[0]} is only for the command, damenet stream")
        if len(config.inputs) > 1:
            raise DamenetError("a stream has one source: open one for each")
        text = config.camera or config.inputs[0]
        with ExitStack() as stack:
            source = stack.enter_context(open_source(text, config.size, config.fps))
            plan = plan_outputs(config, source.live, None if source.live else Path(text))

            def open_restorer() -> Restorer:
                return Restorer(config.model, config.backend)

            restorer = or_stand_in(open_restorer) if source.live else open_restorer()
            self.restorer = stack.enter_context(closing(apply_controls(config, restorer)))
            """Its controls may be changed at any time."""
            self._results: Handoff[Result] = Handoff(source.live)
            self._pipeline = Pipeline(config, source, restorer, plan, on_result=self._results.put)
            self._error: BaseException | None = None
            self._thread = Thread(target=self._run, args=(stack.pop_all(),), daemon=True)
        self._thread.start()
        while self._thread.is_alive() and not self._pipeline.started.wait(_POLL_S):
            pass
        if not self._pipeline.started.is_set():
            self._finish()

    def status(self) -> dict[str, Any]:
        """What the preview's `/status` gives."""
        return self._pipeline.monitor.status().as_json()

    def __iter__(self) -> Iterator[Result]:
        for result in self._results:
            if self._pipeline.stopped:
                break
            # The encoders and the next frame may still be reading the originals.
            raw = result.raw.copy()
            frame = raw if result.frame is result.raw else result.frame.copy()
            yield replace(result, frame=frame, raw=raw)
        self._finish()

    def close(self) -> None:
        """Finish every file, from any thread. Raises DamenetError if a part had failed."""
        self._pipeline.stop()
        self._finish()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except DamenetError:
            if kind is None:  # else it would hide the reader's own error
                raise

    def _run(self, resources: ExitStack) -> None:
        try:
            with closing(self._results), resources:
                self._pipeline.run()
        except BaseException as error:
            self._error = error

    def _finish(self) -> None:
        self._thread.join()
        error, self._error = self._error, None
        if error:
            raise error


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
