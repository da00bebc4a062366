"""The half of `damenet stream` whose inputs are files and folders."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from damenet.configs.stream import ControlConfig, StreamConfig
from damenet.core.files import fitting_name
from damenet.core.photos import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from damenet.errors import DamenetError
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.card.batch import Batch
from damenet.runtime.card.clips import is_done, restore_clip
from damenet.runtime.card.jobs import Jobs
from damenet.runtime.card.progress import Progress
from damenet.runtime.photo_files.left_out import refuse_unsupported_picture, warn_of_left_out
from damenet.runtime.restorer import Restorer
from damenet.runtime.sinks.plan import check_telemetry_path, plan_outputs, refuse_overlap
from damenet.runtime.sinks.telemetry import open_descriptor
from damenet.runtime.sources.file import FileSource
from damenet.runtime.writable import check_writable, make_folder

logger = logging.getLogger(__name__)

OpenRestorer = Callable[[], Restorer]
"""Opens the config's model, with its controls applied. The caller closes it."""

_FOR_PHOTOS = {
    *("version", "input", "output", "telemetry", "survey", "resume"),
    *ControlConfig.model_fields,
}
_FOR_ONE_CLIP = {"size", "raw_output", "link_kbps", "segment_seconds", "max_disk_gb"}
_MEDIA_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES
_STANDARD_OUTPUT = 1


def run(config: StreamConfig, open_restorer: OpenRestorer) -> int:
    """Restore `config.inputs`, none of which is live."""
    paths = [Path(text) for text in config.inputs]
    if len(paths) == 1:
        (path,) = paths
        refuse_unsupported_picture(path)
        # Path's own tests raise on a name that is too long.
        is_photo = path.suffix.lower() in PICTURE_SUFFIXES and os.path.exists(path)  # noqa: PTH110
        if not (is_photo or os.path.isdir(path)):  # noqa: PTH112
            return _run_clip(config, path, open_restorer)
    return _run_batch(config, paths, open_restorer)


def _run_clip(config: StreamConfig, path: Path, open_restorer: OpenRestorer) -> int:
    with FileSource(path, config.fps) as source:
        if config.size:
            logger.warning("--size is for cameras: %s keeps its own size", source.name)
        if config.fps and source.fps != config.fps:
            logger.warning("--fps is for cameras: %s keeps its own timing", source.name)
        if config.survey:
            logger.warning("ignoring --survey: the input holds no photos")
        seen = config.output or config.raw_output or config.window or config.preview
        if not (seen or config.telemetry):
            name = fitting_name(path.stem, "-restored.mp4")
            logger.info("no --output: writing %s", name)
            config = config.model_copy(update={"output": (name,)})
        plan = plan_outputs(config, False, path)
        files = [each.path for each in plan.recordings + plan.raw_recordings if not each.segment_s]
        if config.resume and files and all(is_done(path, file) for file in files):
            _report(config, Counter(skipped=1), files[0])
            return 0
        with open_restorer() as restorer:
            restore_clip(config, source, restorer, plan)
    for file in files:
        _say(config, f"Wrote {file}")
    return 0


def _run_batch(config: StreamConfig, paths: list[Path], open_restorer: OpenRestorer) -> int:
    folders = [path for path in paths if os.path.isdir(path)]  # noqa: PTH112
    one_photo = len(paths) == 1 and not folders
    output = _batch_output(config, paths, one_photo)
    jobs = Jobs(paths, _photo_target(paths[0], output) if one_photo else output)
    for folder in folders:
        warn_of_left_out(folder)
    kinds = {job.is_photo for job in jobs}
    if not kinds:
        names = ", ".join(map(str, paths))
        raise DamenetError(
            f"{names} holds no photos or clips ({', '.join(sorted(_MEDIA_SUFFIXES))})"
        )
    _warn_of_unused_flags(config, has_photos=True in kinds, has_clips=False in kinds)
    check_telemetry_path(config.telemetry)
    for path in paths:
        refuse_overlap(filter(None, [output, config.telemetry]), path)
    jobs.refuse_overwriting()
    if config.telemetry:
        check_writable(config.telemetry)
    with open_restorer() as restorer:
        folder = jobs.output.parent if one_photo else output
        make_folder(folder)  # a bad output fails once, and before any work
        progress = None if one_photo else Progress(config, restorer, folder)
        batch = Batch(config, restorer, jobs, progress)
        with on_stop_signals(batch.stop):
            batch.run(folder if config.survey and True in kinds else None)
    _report(config, batch.counts, output)
    failed = batch.counts["failed"]
    if batch.stopped:
        if failed == 1:
            logger.error("%s", batch.first_failure)
        raise DamenetError("stopped before the end: add --resume to the same command to go on")
    if failed == 1:
        raise DamenetError(batch.first_failure)
    if failed:
        raise DamenetError(f"{failed} files failed, as listed above; any others are in {output}")
    return 0


def _batch_output(config: StreamConfig, paths: list[Path], one_photo: bool) -> Path:
    if len(config.output) > 1 or any("://" in text for text in config.output):
        raise DamenetError(
            "photos and sets of clips go to one file or folder: give --output once, with a path"
        )
    first = paths[0]
    if not config.output:
        if one_photo:
            output = Path(fitting_name(first.stem, f"-restored{first.suffix}"))
        elif len(paths) == 1:
            output = first.resolve().parent / fitting_name(first.resolve().name, "-restored")
        else:
            output = Path("restored")
        logger.info("no --output: writing %s", output)
        return output
    output, ends_as_folder = Path(config.output[0]), config.output[0].endswith(("/", os.sep))
    if one_photo:
        return output / first.name if ends_as_folder else output
    names_a_file = output.suffix.lower() in _MEDIA_SUFFIXES and not ends_as_folder
    if output.is_file() or (names_a_file and not output.is_dir()):
        why = f"{first} is a folder" if len(paths) == 1 else "there are several inputs"
        raise DamenetError(f"{why}, so the output must be a folder, not {output}")
    return output


def _photo_target(photo: Path, output: Path) -> Path:
    if output.suffix.lower() in PICTURE_SUFFIXES and not output.is_dir():
        return output
    if output.is_file() or (output.suffix and not output.is_dir()):
        raise DamenetError(
            f"a photo cannot be written as {output}: give a folder, or a name that ends in "
            f"{', '.join(sorted(PICTURE_SUFFIXES))}"
        )
    return output / photo.name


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
        logger.warning(
            "--tier video needs the frame before, so photos get the photo tier, which can erase "
            "small figures: search in the originals too"
        )


def _report(config: StreamConfig, counts: Counter[str], output: Path) -> None:
    def counted(number: int, noun: str) -> str:
        return f"{number} {noun}{'s' * (number != 1)}"

    if written := [counted(counts[kind], kind) for kind in ("clip", "photo") if counts[kind]]:
        _say(config, f"Wrote {' and '.join(written)} to {output}")
    if counts["skipped"]:
        _say(config, f"Skipped {counted(counts['skipped'], 'file')} already in {output}")


def _say(config: StreamConfig, text: str) -> None:
    """Keeps out of the telemetry, whose reader takes every line for JSON."""
    is_shared = config.telemetry and open_descriptor(config.telemetry) == _STANDARD_OUTPUT
    print(text, file=sys.stderr if is_shared else sys.stdout)
