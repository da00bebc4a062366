"""`damenet stream` from Python: the same outputs and controls, and each result for a detector."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np

from damenet.configs.stream import StreamConfig, load_stream_config
from damenet.core.queues import BoundedQueue
from damenet.errors import DamenetError
from damenet.runtime.app.controls import open_for_flight, open_restorer
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.files.clips.clip import Clip
from damenet.runtime.files.runner import Runner
from damenet.runtime.live.inputs import open_source
from damenet.runtime.live.outputs.plan import plan_outputs, refuse_overlap
from damenet.runtime.restorer import Restorer, Result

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
            self._results = BoundedQueue[Result](1, source.live)
            self._made = Event()
            if source.live:
                plan = plan_outputs(config, True, None)
                self.restorer = open_for_flight(config)
                """Its controls may be changed at any time."""
                stack.enter_context(closing(self.restorer))
                put = self._results.put
                work = self._make_pipeline(config, source, self.restorer, plan, on_result=put).run
            else:
                clip = Clip.alone(config, source, Path(text), self._make_pipeline)
                runner = Runner(config, clip, lambda _, result: self._results.put(result))
                self.restorer = stack.enter_context(open_restorer(config))
                work = partial(_run_file, runner, self.restorer)
            self._error: BaseException | None = None
            self._thread = Thread(target=self._run, args=(work, stack.pop_all()), daemon=True)
        self._thread.start()
        while not (self._made.wait(_POLL_S) and self._pipeline.started.wait(_POLL_S)):
            if not self._thread.is_alive():  # as after a mistake in the settings
                self._finish()
                break

    def status(self) -> dict[str, Any]:
        """What the preview's `/status` gives."""
        return self._pipeline.monitor.status().as_json()

    def __iter__(self) -> Iterator[Result]:
        for result in self._results:
            if self._pipeline.stopped:
                break
            # The encoders and the next frame may still be reading the originals.
            raw = result.raw_picture.mapped(np.copy)
            is_raw = result.picture is result.raw_picture
            yield replace(
                result, picture=raw if is_raw else result.picture.mapped(np.copy), raw_picture=raw
            )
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

    def _make_pipeline(self, *arguments: Any, **options: Any) -> Pipeline:
        self._pipeline = Pipeline(*arguments, **options)
        self._made.set()
        return self._pipeline

    def _run(self, work: Callable[[], None], resources: ExitStack) -> None:
        try:
            with closing(self._results), resources:
                work()
        except BaseException as error:
            self._error = error

    def _finish(self) -> None:
        self._thread.join()
        error, self._error = self._error, None
        if error:
            raise error


def _run_file(runner: Runner, restorer: Restorer) -> None:
    runner.run(restorer)
    if runner.failures:
        raise DamenetError("; ".join(runner.failures))


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
