"""Restore many files with one restorer and one progress bar, whatever becomes of each."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from damenet.configs.stream import StreamConfig
from damenet.core.files import fitting_name
from damenet.errors import DamenetError
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.card.clips import clip_writers, is_done, warn_of_losses
from damenet.runtime.card.jobs import Job, Jobs
from damenet.runtime.card.progress import Progress
from damenet.runtime.card.sidecars import copy_sidecars
from damenet.runtime.photo_files.left_out import refuse_unsupported_picture
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import Plan
from damenet.runtime.sinks.recorder import Recording
from damenet.runtime.sinks.telemetry import TelemetryFile, describe
from damenet.runtime.sources.file import FileSource
from damenet.runtime.stills import restore_photo
from damenet.runtime.survey import Survey, plan_survey

logger = logging.getLogger(__name__)


class _Stopped(BaseException):
    """Not an Exception, which the restorer would take for a fault."""


class Batch:
    def __init__(
        self, config: StreamConfig, restorer: Restorer, jobs: Jobs, progress: Progress | None = None
    ) -> None:
        self.counts: Counter[str] = Counter()
        """How many were written, as "photo" and "clip", and how many "skipped" and "failed"."""
        self.first_failure: str | None = None
        """Logged, like the others, only once there is a second."""
        self.stopped = False
        self._config, self._restorer, self._jobs = config, restorer, jobs
        self._progress = progress
        self._pipeline: Pipeline | None = None
        self._may_interrupt = False
        self._survey: Survey | None = None
        self._telemetry: TelemetryFile | None = None
        self._opened = ExitStack()
        self._photos = 0

    def stop(self) -> None:
        """For a signal handler in the thread that runs the batch. The file in hand is dropped."""
        self.stopped = True
        if self._pipeline:
            self._pipeline.stop()
        elif self._may_interrupt:
            self._may_interrupt = False  # a second signal must not cut the tidying short
            raise _Stopped

    def run(self, survey_folder: Path | None) -> None:
        files, total_bytes, one_photo = 0, 0, False
        for job in self._jobs:
            one_photo = job.is_photo and not files
            files, total_bytes = files + 1, total_bytes + _size_bytes(job.path)
        try:
            if survey_folder:
                self._may_interrupt = True
                photos = [job.path for job in self._jobs if job.is_photo]
                self._survey = plan_survey(
                    self._restorer, photos, survey_folder, self._config.resume
                )
                self._may_interrupt = False
            if self._progress:
                self._progress.begin()
            bar = tqdm(total=total_bytes, unit="B", unit_scale=True, disable=one_photo or None)
            with bar, nullcontext() if bar.disable else logging_redirect_tqdm():
                self._do_all(bar, files)
            if self._progress and not self.stopped:
                self._progress.end()
        except _Stopped:
            return
        finally:
            self._may_interrupt = False
            self._opened.close()

    def _do_all(self, bar: "tqdm[NoReturn]", files: int) -> None:
        end = 0

        def advance(size_bytes: float) -> None:
            bar.update(min(size_bytes, end - bar.n))

        for number, job in enumerate(self._jobs, 1):
            if self.stopped:
                return
            bar.set_description(f"file {number} of {files}", refresh=False)
            end += _size_bytes(job.path)
            self._do(job, advance)
            advance(end)

    def _do(self, job: Job, advance: Callable[[float], object]) -> None:
        replaces = os.path.lexists(job.target)
        lost: list[str] = []
        try:
            if self._config.resume and self._is_done(job):
                outcome, replaces = "skipped", False
            elif job.is_photo:
                outcome = "photo"
                self._restore_photo(job)
            else:
                outcome, lost = "clip", self._restore_clip(job, advance)
        except Exception as error:  # whatever one file does, the rest are still wanted
            if not self.stopped:
                self._fail(job, error)
            return
        self.counts[outcome] += 1

        def may_replace(path: Path) -> bool:
            return replaces and not self._jobs.holds(path)

        lost += copy_sidecars(job.sidecars, job.path, job.target, may_replace)
        warn_of_losses(job.path, job.target, lost)

    def _is_done(self, job: Job) -> bool:
        is_stale = self._progress and self._progress.is_stale(job.target)
        return not is_stale and is_done(job.path, job.target)

    def _restore_photo(self, job: Job) -> None:
        index, self._photos = self._photos, self._photos + 1
        results: list[Result] = []
        try:
            self._may_interrupt = True
            restore_photo(self._restorer, job.path, job.target, self._survey, results.append)
        finally:
            self._may_interrupt = False
            if results and (telemetry := self._open_telemetry()):
                telemetry.write(describe(replace(results[0], index=index)) | {"file": job.name})

    def _restore_clip(self, job: Job, advance: Callable[[float], object]) -> list[str]:
        config = self._config
        refuse_unsupported_picture(job.path)
        with FileSource(job.path, config.fps) as source:
            frame_bytes = _size_bytes(job.path) / source.frame_count if source.frame_count else 0

            def on_result(_: Result) -> None:
                advance(frame_bytes)

            logger.info("restoring %s", job.path)
            self._open_telemetry()
            recordings = (Recording(job.target, overwrite=True),)
            plan = Plan(recordings, (), (), config.telemetry, batch_name=job.name)
            with clip_writers(config, source, plan) as (plan, writers):
                pipeline = Pipeline(config, source, self._restorer, plan, on_result=on_result)
                self._pipeline = pipeline
                if self.stopped:
                    pipeline.stop()
                try:
                    pipeline.run()
                except DamenetError as error:
                    saved = job.target.with_name(
                        fitting_name(job.target.stem, f".damaged{job.target.suffix}")
                    )
                    is_taken = self._jobs.holds(saved) or job.path.with_name(saved.name).exists()
                    if not (source.damaged and writers[0].whole) or is_taken:
                        raise
                    writers[0].keep(saved)
                    raise DamenetError(f"{error}, and are in {saved}") from error
                finally:
                    self._pipeline = None
                if pipeline.stopped:
                    raise _Stopped
                modes, latest = pipeline.monitor.modes, pipeline.monitor.latest
                if latest and modes["fault"] == modes.total():
                    raise DamenetError(f"no frame could be restored: {latest.fault}")
                return writers[0].keep()

    def _open_telemetry(self) -> TelemetryFile | None:
        """Each clip appends by itself, so the last run's lines are cleared here, once."""
        path = self._config.telemetry
        if path and not self._telemetry:
            self._telemetry = self._opened.enter_context(closing(TelemetryFile(path, append=True)))
            if path.is_fifo():  # or its reader would leave after the first clip
                self._opened.enter_context(path.open("ab"))
            elif path.is_file() and not (self._telemetry.is_stream or self._config.resume):
                os.truncate(path, 0)
        return self._telemetry

    def _fail(self, job: Job, error: Exception) -> None:
        text = str(error) if isinstance(error, DamenetError | OSError) else repr(error)
        text = text if text.startswith(str(job.path)) else f"{job.path}: {text}"
        self.counts["failed"] += 1
        if self._progress:
            self._progress.failed(job.target)
        if self.counts["failed"] == 1:
            self.first_failure = text
            return
        if self.counts["failed"] == 2:
            logger.error("%s", self.first_failure)
        logger.error("%s", text)


def _size_bytes(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
