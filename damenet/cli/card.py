"""The half of `damenet stream` whose inputs end: files, folders and the demo."""

import logging
import os
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

from damenet.configs.controls import ControlConfig
from damenet.configs.stream import StreamConfig
from damenet.core.files import fitting_name, printable
from damenet.errors import DamenetError
from damenet.runtime.app.controls import open_restorer
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO, DemoSource
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.app.systemd import ServiceWatchdog
from damenet.runtime.files.clips.clip import Clip
from damenet.runtime.files.jobs import Jobs, is_photo
from damenet.runtime.files.left_out import refuse_unsupported_picture
from damenet.runtime.files.runner import Runner
from damenet.runtime.live.inputs.file import FileSource
from damenet.runtime.live.outputs.plan import refuse_overlap
from damenet.runtime.live.recording.telemetry import open_descriptor

logger = logging.getLogger(__name__)

_FOR_PHOTOS = {
    *("version", "input", "output", "telemetry", "survey", "resume", "overwrite", "size"),
    *ControlConfig.model_fields,
}
_FOR_ONE_CLIP = {"raw_output", "link_kbps", "segment_seconds", "max_disk_gb"}
_STANDARD_OUTPUT = 1


def run(config: StreamConfig) -> int:
    """Restore `config.inputs`, none of which is live."""
    first, *others = paths = [Path(text) for text in config.inputs]
    if others or is_photo(first) or os.path.isdir(first):  # noqa: PTH112 (it raises on long names)
        return _run_batch(config, paths)
    refuse_unsupported_picture(first)
    with FileSource(first, config.fps) as source:
        if config.fps and source.fps != config.fps:
            logger.warning("--fps is for cameras: %s keeps its own timing", source.name)
        if config.survey:
            logger.warning("ignoring --survey: the input holds no photos")
        if not config.telemetry:
            config = with_default_output(config, fitting_name(first.stem, "-restored.mp4"))
        return _run_clip(config, Clip.alone(config, source, first))


def run_demo(config: StreamConfig) -> int:
    photo = config.demo if isinstance(config.demo, Path) else SHIPPED_PHOTO
    with closing(DemoSource(photo, config.size, config.fps)) as source:
        config = with_default_output(config, "demo.mp4")
        draw = source.draw if config.view in (None, "side-by-side") else None
        pipeline = partial(Pipeline, draw=draw, on_status=[ServiceWatchdog(source.name).report])
        return _run_clip(config, Clip.alone(config, source, photo, pipeline))


def with_default_output(config: StreamConfig, name: str) -> StreamConfig:
    if config.output or config.raw_output or config.window or config.preview:
        return config
    logger.info("no --output: writing %s", name)
    return config.model_copy(update={"output": (name,)})


def _run_clip(config: StreamConfig, clip: Clip) -> int:
    runner = _ran(config, Runner(config, clip))
    if runner.failures:
        raise DamenetError("; ".join(runner.failures))
    if runner.stopped:
        frames = clip.pipeline.monitor.tally.modes.total() if clip.pipeline else 0
        kept = f", which are in {', '.join(map(str, clip.kept))}" * bool(clip.kept)
        raise DamenetError(f"stopped after {frames} frames{kept}")
    if runner.counts["skipped"]:
        _report(config, runner)
    for path in clip.kept:
        _say(config, f"Wrote {path}")
    return 0


def _run_batch(config: StreamConfig, paths: list[Path]) -> int:
    if len(config.output) > 1 or any("://" in text for text in config.output):
        raise DamenetError(
            "photos and sets of clips go to one file or folder: give --output once, with a path"
        )
    (output,) = config.output or [_default_output(paths)]
    jobs = Jobs.of_paths(paths, output)
    kinds = {job.is_photo for job in jobs}
    _warn_of_unused_flags(config, has_photos=True in kinds, has_clips=False in kinds)
    for path in paths:
        refuse_overlap(filter(None, [jobs.output, config.telemetry]), path)
    left: Counter[str] = Counter()
    runner = _ran(config, Runner(config, jobs, lambda _, result: left.update(result.left)))
    for factor in ("rain", "snow"):
        if left[factor] and config.tier == dict(config.factor).get(factor, "auto") == "auto":
            logger.warning(
                "%s is left in %d of the photos, since in one picture it cannot be told from a "
                "figure or a wire: --tier photo removes it",
                factor,
                left[factor],
            )
    _report(config, runner)
    failed = len(runner.failures)
    if runner.stopped:
        if failed == 1:
            logger.error("%s", *runner.failures)
        raise DamenetError("stopped before the end: add --resume to the same command to go on")
    if failed == 1:
        raise DamenetError(*runner.failures)
    if failed:
        raise DamenetError(f"{failed} files failed, as listed above; any others are in {output}")
    return 0


def _ran(config: StreamConfig, runner: Runner) -> Runner:
    with open_restorer(config) as restorer, on_stop_signals(runner.stop):
        runner.run(restorer)
    return runner


def _default_output(paths: list[Path]) -> str:
    first = paths[0]
    if len(paths) > 1:
        output = "restored"
    elif os.path.isdir(first):  # noqa: PTH112
        output = str(first.resolve().parent / fitting_name(first.resolve().name, "-restored"))
    else:
        output = fitting_name(first.stem, f"-restored{first.suffix}")
    logger.info("no --output: writing %s", output)
    return output


def _warn_of_unused_flags(config: StreamConfig, has_photos: bool, has_clips: bool) -> None:
    given = config.model_dump(exclude_defaults=True).keys()
    unused = given & _FOR_ONE_CLIP if has_clips else given - _FOR_PHOTOS
    if unused:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(unused))
        logger.warning(
            "ignoring %s: the input is not %s", flags, "one clip" if has_clips else "video"
        )
    if config.survey and not has_photos:
        logger.warning("ignoring --survey: the input holds no photos")
    if config.tier == "video" and has_photos:
        logger.warning("--tier video needs the frame before, so photos get the photo tier")


def _report(config: StreamConfig, runner: Runner) -> None:
    def counted(number: int, noun: str) -> str:
        return f"{number} {noun}{'s' * (number != 1)}"

    counts, output = runner.counts, runner.jobs.output
    if written := [counted(counts[kind], kind) for kind in ("clip", "photo") if counts[kind]]:
        _say(config, f"Wrote {' and '.join(written)} to {output}")
    if counts["skipped"]:
        _say(config, f"Skipped {counted(counts['skipped'], 'file')} already in {output}")


def _say(config: StreamConfig, text: str) -> None:
    """Keeps out of the telemetry, whose reader takes every line for JSON."""
    is_shared = config.telemetry and open_descriptor(config.telemetry) == _STANDARD_OUTPUT
    print(printable(text), file=sys.stderr if is_shared else sys.stdout)
