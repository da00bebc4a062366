"""Restore one file or many, whatever becomes of each. The command and Python both run this."""

import filecmp
import logging
import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from damenet.configs.stream import StreamConfig
from damenet.core.memory import is_out_of_memory
from damenet.errors import DamenetError, one_line
from damenet.runtime.files.clips.clip import Clip
from damenet.runtime.files.earlier import EarlierFiles
from damenet.runtime.files.jobs import Job, Jobs
from damenet.runtime.files.outputs import Rule, clash, holds_data
from damenet.runtime.files.photos.gdal import drop_statistics
from damenet.runtime.files.photos.photo import restore_photo
from damenet.runtime.files.progress import Progress, settings_of
from damenet.runtime.files.receipts import digest
from damenet.runtime.files.survey import Survey, plan_survey
from damenet.runtime.files.telemetry import telemetry_file
from damenet.runtime.files.writable import check_writable, locked, make_folder, named_write_errors
from damenet.runtime.live.outputs.plan import check_telemetry_path
from damenet.runtime.live.recording.telemetry import TelemetryFile, describe, is_stream
from damenet.runtime.restorer import Restorer, Result

logger = logging.getLogger(__name__)

OnResult = Callable[[str, Result], object]
_LOCK_NAME = ".damenet-lock"


class _Stopped(BaseException):
    """Not an Exception, which the restorer would take for a fault."""


class Runner:
    """Refuses an output that would harm an input when it is made, and any other clash when it is
    run, before the work starts. `on_result` gets the name and result of each photo, or of
    each frame of a clip that is given alone."""

    def __init__(
        self,
        config: StreamConfig,
        work: Jobs | Clip,
        on_result: OnResult | None = None,
    ) -> None:
        self.counts: Counter[str] = Counter()
        """How many were written, as "photo" and "clip", and how many "skipped"."""
        self.failures: list[str] = []
        self.stopped = False
        self.jobs = work if isinstance(work, Jobs) else Jobs.of_file(work.job)
        self._clip = work if isinstance(work, Clip) else None
        self._config, self._on_result = config, on_result
        self._rule = Rule(config.overwrite)
        self._earlier = EarlierFiles(config, self.jobs, self._rule)
        self._may_interrupt = False
        self._settings, self._photos = "", 0
        self._survey: Survey | None = None
        self._telemetry: Path | None = None
        self.jobs.refuse_harm(config.telemetry)
        self.jobs.left_out.warn()
        check_telemetry_path(config.telemetry)
        if config.telemetry and not is_stream(config.telemetry):
            check_writable(config.telemetry)

    def stop(self) -> None:
        """For a signal handler in the thread that runs, or for any thread if the work is a clip."""
        self.stopped = True
        if self._clip:
            self._clip.stop()
        elif self._may_interrupt:
            self._may_interrupt = False  # a second signal must not cut the tidying short
            raise _Stopped

    def run(self, restorer: Restorer) -> None:
        config, folder = self._config, None if self.jobs.only else self.jobs.output
        settings = settings_of(config, restorer)
        self._settings = digest(repr(sorted(settings.items())))
        progress = None
        with suppress(_Stopped), ExitStack() as stack:
            if folder:
                make_folder(folder)  # a bad output fails once, and before any work
                stack.enter_context(locked(folder / _LOCK_NAME, folder))
                progress = Progress(folder, settings, config.resume)
            with self._interruptible():
                self._earlier.refuse_clashes(progress)
                photos = [job.path for job in self.jobs if job.is_photo] if config.survey else []
                if photos:
                    self._survey = plan_survey(restorer, photos, folder, self._rule, config.resume)
                source = self._earlier.all_sources if config.telemetry else ""
            if config.telemetry:
                self._telemetry = stack.enter_context(
                    telemetry_file(
                        config.telemetry, self._rule, source, config.resume, self._ending
                    )
                )
            if progress:
                progress.begin()
            for text in self.jobs.left_out.unreadable.values():
                self._fail(text)
            self._do_all(restorer)
            # Under --overwrite a failure may leave an older file, which --resume must not skip.
            if progress and not (self.stopped or (self.failures and config.overwrite)):
                progress.end()

    def _do_all(self, restorer: Restorer) -> None:
        sizes = [_size_bytes(job.path) for job in self.jobs]
        hidden = bool(self.jobs.only) or None  # None: unless on a terminal
        with ExitStack() as stack:
            bar = stack.enter_context(
                tqdm(total=sum(sizes), unit="B", unit_scale=True, disable=hidden)
            )
            if not bar.disable:
                stack.enter_context(logging_redirect_tqdm())
            start = size = 0

            def advance(share: float) -> None:
                bar.update(start + min(share, 1) * size - bar.n)

            for number, job in enumerate(self.jobs, 1):
                if self.stopped:
                    return
                bar.set_description(f"file {number} of {len(sizes)}", refresh=False)
                start, size = start + size, _size_bytes(job.path)
                try:
                    self.counts[self._do(restorer, job, advance)] += 1
                    self._copy_sidecars(job)
                except Exception as error:  # whatever one file does, the rest are still wanted
                    text = _reason(error)
                    is_alone = self._clip and isinstance(error, DamenetError)
                    is_named = is_alone or text.startswith(str(job.path))
                    self._fail(text if is_named else f"{job.path}: {text}")
                advance(1)

    def _do(self, restorer: Restorer, job: Job, advance: Callable[[float], object]) -> str:
        survey = self._survey if job.is_photo else None
        settings = self._settings + (survey.name if survey else "")
        if self._earlier.is_done(job, settings):
            return "skipped"
        if job.is_photo:
            self._restore_photo(restorer, job, settings)
            return "photo"
        if self._clip:
            self._restore_clip(restorer, self._clip, settings, self._on_result)
            return "clip"

        def on_result(_: str, result: Result) -> None:
            advance((result.index + 1) / (clip.source.frame_count or math.inf))

        try:
            with Clip.of_batch(self._config, job, self.jobs.holds) as clip:
                self._clip = clip
                self._restore_clip(restorer, clip, settings, on_result)
        finally:
            self._clip = None
        return "clip"

    def _restore_clip(
        self, restorer: Restorer, clip: Clip, settings: str, on_result: OnResult | None
    ) -> None:
        job, rule = clip.job, self._rule
        writing = partial(rule.writing, source=rule.fingerprint(job.path), settings=settings)
        clip.stopped |= self.stopped
        try:
            clip.restore(
                restorer, writing, self._telemetry, on_result and partial(on_result, job.name)
            )
        finally:
            self.stopped |= clip.stopped  # as by a key in its window
            if not clip.finished:
                self._copy_sidecars(job._replace(targets=clip.kept))
        if not clip.finished:
            raise _Stopped

    def _restore_photo(self, restorer: Restorer, job: Job, settings: str) -> None:
        index, self._photos = self._photos, self._photos + 1
        (target,) = job.targets
        results: list[Result] = []
        try:
            with self._interruptible():
                data = restore_photo(
                    restorer, job.path, target, self._survey, results.append, self._config.size
                )
            self._rule.write(target, data, self._rule.fingerprint(job.path), settings)
        finally:
            for result in (replace(each, index=index) for each in results):
                if self._on_result:
                    self._on_result(job.name, result)
                if self._telemetry:
                    telemetry = TelemetryFile(self._telemetry)
                    with named_write_errors(self._telemetry), closing(telemetry):
                        telemetry.write(describe(result, restorer.model_id) | {"file": job.name})

    def _copy_sidecars(self, job: Job) -> None:
        for sidecar, copy in job.copies:
            try:
                if holds_data(copy) and filecmp.cmp(sidecar, copy, shallow=False):
                    continue
                with self._rule.writing(copy, self._rule.fingerprint(sidecar)) as output:
                    with named_write_errors(copy):
                        shutil.copyfile(sidecar, output.partial)
                        is_gdals = job.is_photo and sidecar.name.lower().endswith(".aux.xml")
                        if is_gdals and not filecmp.cmp(job.path, job.targets[0], shallow=False):
                            drop_statistics(output.partial)
                    if not output.keep():
                        raise clash([copy])
            except (OSError, DamenetError) as error:
                self._fail(f"{sidecar}: {_reason(error)}")

    def _ending(self) -> tuple[bool, bool]:
        finished = not self.stopped and bool(self.counts.total())
        return finished and not (self.failures or self._config.max_frames), finished

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        try:
            self._may_interrupt = True
            yield
        finally:
            self._may_interrupt = False

    def _fail(self, text: str) -> None:
        """A failure that stays the only one is the run's error, so it is not logged as well."""
        self.failures.append(text)
        if len(self.failures) > 1:
            for each in self.failures if len(self.failures) == 2 else [text]:
                logger.error("%s", each)


def _reason(error: Exception) -> str:
    if not isinstance(error, DamenetError) and is_out_of_memory(error):
        return "there is not enough memory for it"
    if isinstance(error, OSError) and error.strerror:  # an output names itself in its errors
        return f"cannot read it: {error.strerror}"
    return one_line(error)


def _size_bytes(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
