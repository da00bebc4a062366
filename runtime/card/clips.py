"""Run one video file through the pipeline, and decide what becomes of its outputs."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from damenet.configs.stream import StreamConfig
from damenet.core.files import same_file
from damenet.core.frames import Frame
from damenet.core.photos import PICTURE_SUFFIXES
from damenet.core.video import count_frames, open_container
from damenet.errors import DamenetError
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.card.service import service_tags
from damenet.runtime.card.sidecars import Sidecars, copy_sidecars
from damenet.runtime.card.tags import tag_names, tag_words
from damenet.runtime.card.tracks import describe_track
from damenet.runtime.card.writer import ClipWriter
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import Plan
from damenet.runtime.sinks.recorder import Recording
from damenet.runtime.sources.file import FileSource

logger = logging.getLogger(__name__)

_CLOCK_STEP_S = 2  # FAT keeps a file's time no finer


def restore_clip(config: StreamConfig, source: FileSource, restorer: Restorer, plan: Plan) -> None:
    """A run that is stopped, or whose input is damaged, finishes its files and then raises.

    After any other failure, what was under the outputs' names is still there.
    """
    sidecars = Sidecars.within(source.path.parent).of(source.path)
    spared = [*sidecars, *filter(None, [plan.telemetry])]

    def keep(writer: ClipWriter) -> None:
        replaces = writer.path.is_file()
        lost = writer.keep()
        if writer.path.is_file():
            lost += copy_sidecars(
                sidecars,
                source.path,
                writer.path,
                lambda path: replaces and not any(same_file(path, each) for each in spared),
            )
        warn_of_losses(source.path, writer.path, lost)

    for recording in plan.recordings + plan.raw_recordings:
        if recording.segment_s:
            warn_of_losses(source.path, recording.path, _lost_in_segments(source, sidecars))
    with clip_writers(config, source, plan) as (plan, writers):
        pipeline = Pipeline(config, source, restorer, plan)
        with on_stop_signals(pipeline.stop):
            ran = False
            try:
                pipeline.run()
                ran = True
            finally:
                for writer in writers:
                    if writer.frames and (ran or (source.damaged and writer.whole)):
                        keep(writer)
    pipeline.check_complete()


@contextmanager
def clip_writers(
    config: StreamConfig, source: FileSource, plan: Plan
) -> Iterator[tuple[Plan, list[ClipWriter]]]:
    """The plan, with a writer for each whole file. What is not kept by the end is removed."""
    writers: list[ClipWriter] = []
    with ExitStack() as stack:

        def make_writer(recording: Recording, draw: Callable[[Result], Frame]) -> ClipWriter | None:
            if recording.segment_s:
                return None
            writers.append(
                ClipWriter(source, recording.path, draw, config.codec, config.bitrate_kbps)
            )
            stack.callback(writers[-1].discard)
            return writers[-1]

        yield replace(plan, make_writer=make_writer), writers


def warn_of_losses(source: Path, target: Path, lost: Sequence[str]) -> None:
    if lost:
        logger.warning("%s does not keep from %s: %s", target, source, "; ".join(lost))


def _lost_in_segments(source: FileSource, sidecars: Sequence[Path]) -> list[str]:
    """Segments hold only the pictures."""
    with open_container(source.path, source.name) as original:
        tracks = [describe_track(each) for each in original.streams if each.index != source.track]
        service = service_tags(source.path) if original.format.name == "mpegts" else {}
        names = tag_names(original.metadata, service)
        tags = ["the chapters"] * bool(original.chapters()) + tag_words(names)
    return [*tracks, *tags, *(sidecar.name for sidecar in sidecars)]


def is_done(path: Path, target: Path) -> bool:
    """Outputs get their names only when finished. A clip's may still be of a part of it."""
    try:
        status = target.stat()
        # A card keeps local time, so its files can seem to be from the future.
        changed = status.st_mtime + _CLOCK_STEP_S < path.stat().st_mtime <= time.time()
        if changed or not status.st_size:
            return False
        is_photo = path.suffix.lower() in PICTURE_SUFFIXES
        return is_photo or count_frames(target) == count_frames(path)
    except (OSError, DamenetError):
        return False
