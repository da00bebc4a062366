"""Run one clip through the pipeline, and decide what becomes of its outputs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from damenet import __version__
from damenet.configs.stream import StreamConfig
from damenet.core.files import fitting_name
from damenet.errors import DamenetError
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.files.clips.original import lost_in_segments
from damenet.runtime.files.clips.writer import ClipWriter
from damenet.runtime.files.jobs import Job
from damenet.runtime.files.left_out import refuse_unsupported_picture
from damenet.runtime.files.outputs import Output, clash
from damenet.runtime.files.sidecars import Sidecars
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.inputs.file import FileSource
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.outputs.plan import Plan, plan_outputs
from damenet.runtime.live.recording.recorder import Recording
from damenet.runtime.restorer import Restorer, Result

logger = logging.getLogger(__name__)

Writing = Callable[[Path], AbstractContextManager[Output]]


class Clip:
    """A clip that is given alone keeps as much as was done, under its own name. In a batch a name
    means a finished file, so a stop keeps nothing, and a damaged input gives NAME.damaged.mp4."""

    def __init__(
        self,
        config: StreamConfig,
        source: Source,
        job: Job,
        plan: Plan,
        make_pipeline: Callable[..., Pipeline] = Pipeline,
        is_input: Callable[[Path], bool] | None = None,
    ) -> None:
        """Made by `alone`, or by `of_batch`, which gives `is_input`."""
        self.source, self.job = source, job
        self.pipeline: Pipeline | None = None
        self.stopped = self.finished = False
        self.kept: tuple[Path, ...] = ()
        """The outputs that got their names."""
        self._config, self._plan, self._make_pipeline = config, plan, make_pipeline
        self._is_input, self._is_alone = is_input, is_input is None

    @classmethod
    def alone(
        cls,
        config: StreamConfig,
        source: Source,
        path: Path,
        make_pipeline: Callable[..., Pipeline] = Pipeline,
    ) -> "Clip":
        """With all the config's outputs. `path` is the source's file, or the demo's photo."""
        plan, is_file = plan_outputs(config, False, path), isinstance(source, FileSource)
        sidecars = Sidecars.within(path.parent).of(path) if is_file else ()
        recordings = plan.recordings + plan.raw_recordings
        for each in recordings:
            if each.segment_s and isinstance(source, FileSource):
                lost = [*lost_in_segments(source), *(sidecar.name for sidecar in sidecars)]
                _warn_of_losses(path, each.path, lost)
        targets = tuple(each.path for each in recordings if not each.segment_s)
        return cls(
            config, source, Job(path.name, path, targets, sidecars, False), plan, make_pipeline
        )

    @classmethod
    @contextmanager
    def of_batch(
        cls, config: StreamConfig, job: Job, is_input: Callable[[Path], bool]
    ) -> Iterator["Clip"]:
        refuse_unsupported_picture(job.path)
        with FileSource(job.path, config.fps) as source:
            logger.info("restoring %s", job.path)
            plan = Plan((Recording(job.targets[0]),), (), (), None)
            yield cls(config, source, job, plan, is_input=is_input)

    def stop(self) -> None:
        self.stopped = True
        if self.pipeline:
            self.pipeline.stop()

    def restore(
        self,
        restorer: Restorer,
        writing: Writing,
        telemetry: Path | None,
        on_result: Callable[[Result], object] | None,
    ) -> None:
        """Raises DamenetError if a part failed, after keeping what is worth it."""
        config, source = self._config, self.source
        writers: list[ClipWriter] = []
        with ExitStack() as stack:
            outputs = {path: stack.enter_context(writing(path)) for path in self.job.targets}

            def make_writer(recording: Recording, draw: View) -> ClipWriter | None:
                if recording.segment_s:
                    return None
                is_raw = recording in self._plan.raw_recordings
                mark = "" if is_raw else f"damenet {__version__} model {restorer.model_id}"
                writers.append(ClipWriter(source, outputs[recording.path], draw, config, mark))
                stack.callback(writers[-1].release)
                return writers[-1]

            plan = replace(
                self._plan, make_writer=make_writer, telemetry=telemetry, batch_name=self.job.name
            )
            pipeline = self._make_pipeline(config, source, restorer, plan, on_result=on_result)
            self.pipeline = pipeline
            if self.stopped:
                pipeline.stop()
            try:
                pipeline.run()
            except DamenetError as error:
                is_damaged = isinstance(source, FileSource) and source.video.damaged
                if not (is_damaged and writers and all(each.has_all for each in writers)):
                    raise
                raise DamenetError(f"{error}{self._keep_damaged(writers, writing)}") from error
            self.stopped = pipeline.stopped
            modes, latest = pipeline.monitor.tally.modes, pipeline.monitor.latest
            if self.stopped:
                if self._is_alone:
                    self._keep(writers, whole=False, finished=False)
            elif latest and modes["fault"] == modes.total():
                if self._is_alone:
                    self._keep(writers, whole=False, finished=False, frames=0)
                raw = ", so the output is raw" * bool(self.kept)
                raise DamenetError(f"no frame could be restored{raw}: {latest.fault}")
            else:
                whole = modes.total() != config.max_frames or modes.total() == source.frame_count
                self._keep(writers, whole, finished=True)
                if refused := [path for path in self.job.targets if path not in self.kept]:
                    raise clash(refused)
                self.finished = True

    def _keep(
        self, writers: list[ClipWriter], whole: bool, finished: bool, frames: int | None = None
    ) -> None:
        for writer in (each for each in writers if each.frames):
            output, lost = writer.output, writer.finish()
            if output.keep(writer.frames if frames is None else frames, whole, finished):
                self.kept += (output.path,)
                _warn_of_losses(self.job.path, output.path, lost)
            elif not (whole and finished):
                logger.warning("%s stays as it was, since this run's is not whole", output.path)

    def _keep_damaged(self, writers: list[ClipWriter], writing: Writing) -> str:
        """Returns words for where the frames went, if not under the outputs' own names."""
        if not self._is_input:
            self._keep(writers, whole=False, finished=True)
            return ""
        (writer,), path = writers, self.job.path
        target = writer.output.path
        saved = target.with_name(fitting_name(target.stem, f".damaged{target.suffix}"))
        if not writer.frames or self._is_input(saved) or path.with_name(saved.name).exists():
            return ""
        writer.finish()
        with writing(saved) as output:
            kept = replace(output, partial=writer.output.partial).keep(writer.frames, whole=False)
        return f", and are in {saved}" * kept


def _warn_of_losses(source: Path, target: Path, lost: Sequence[str]) -> None:
    if lost:
        logger.warning("%s does not keep from %s: %s", target, source, "; ".join(lost))
