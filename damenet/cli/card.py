"""The half of `damenet stream` whose inputs are files and folders."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from damenet.configs.stream import ControlConfig, StreamConfig
from damenet.core.photos import PICTURE_SUFFIXES, find_photos
from damenet.errors import DamenetError
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.photo_files.left_out import refuse_unsupported_picture
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import check_telemetry_path, plan_outputs, refuse_overlap
from damenet.runtime.sinks.telemetry import TelemetryFile, describe
from damenet.runtime.sources import open_source
from damenet.runtime.stills import restore_photos
from damenet.runtime.writable import check_writable

logger = logging.getLogger(__name__)

OpenRestorer = Callable[[], Restorer]
"""Opens the config's model, with its controls applied. The caller closes it."""

_FOR_PHOTOS = {"version", "input", "output", "telemetry", *ControlConfig.model_fields}


def run(config: StreamConfig, open_restorer: OpenRestorer) -> int:
    """Restore `config.inputs`, none of which is live."""
    if len(config.inputs) > 1:
        raise DamenetError("give --input once, with one file or folder")
    path = Path(config.inputs[0])
    refuse_unsupported_picture(path)
    # Path's own tests raise on a name that is too long.
    is_photo = path.suffix.lower() in PICTURE_SUFFIXES and os.path.exists(path)  # noqa: PTH110
    if is_photo or os.path.isdir(path):  # noqa: PTH112
        return _run_photos(config, path, open_restorer)
    return _run_clip(config, path, open_restorer)


def _run_clip(config: StreamConfig, path: Path, open_restorer: OpenRestorer) -> int:
    with open_source(config.inputs[0], config.size, config.fps) as source:
        if config.size:
            logger.warning("--size is for cameras: %s keeps its own size", source.name)
        if config.fps and source.fps != config.fps:
            logger.warning("--fps is for cameras: %s keeps its own timing", source.name)
        seen = config.output or config.raw_output or config.window or config.preview
        if not (seen or config.telemetry):
            name = f"{path.stem}-restored.mp4"
            logger.info("no --output: writing %s", name)
            config = config.model_copy(update={"output": (name,)})
        plan = plan_outputs(config, False, path)
        with open_restorer() as restorer:
            pipeline = Pipeline(config, source, restorer, plan)
            with on_stop_signals(pipeline.stop):
                pipeline.run()
    pipeline.check_complete()
    for recording in plan.recordings + plan.raw_recordings:
        if not recording.segment_s:
            print(f"Wrote {recording.path}")
    return 0


def _run_photos(config: StreamConfig, source: Path, open_restorer: OpenRestorer) -> int:
    if unused := sorted(config.model_dump(exclude_defaults=True).keys() - _FOR_PHOTOS):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        logger.warning("ignoring %s: the input is not video", flags)
    output = _photo_output(config, source)
    check_telemetry_path(config.telemetry)
    refuse_overlap(filter(None, [output, config.telemetry]), source)
    if config.telemetry:
        check_writable(config.telemetry)
    with open_restorer() as restorer, _photo_log(config.telemetry) as log:
        failures = restore_photos(restorer, source, output, log)
    if written := len(find_photos(source, videos=False)) - len(failures):
        print(f"Wrote {written} {'photo' if written == 1 else 'photos'} to {output}")
    if len(failures) == 1:
        raise DamenetError(failures[0])
    for failure in failures:
        logger.error("%s", failure)
    if failures:
        raise DamenetError(
            f"{len(failures)} files failed, as listed above; any others are in {output}"
        )
    return 0


def _photo_output(config: StreamConfig, source: Path) -> Path:
    if len(config.output) > 1 or any("://" in text for text in config.output):
        raise DamenetError("photos go to one file or folder: give --output once, with a path")
    if config.output:
        output = Path(config.output[0])
        into_folder = config.output[0].endswith(("/", os.sep)) and source.is_file()
        return output / source.name if into_folder else output
    if source.is_dir():
        output = Path(f"{source.resolve()}-restored")
    else:
        output = Path(f"{source.stem}-restored{source.suffix}")
    logger.info("no --output: writing %s", output)
    return output


@contextmanager
def _photo_log(path: Path | None) -> Iterator[Callable[[str, Result], None] | None]:
    if path is None:
        yield None
        return
    with closing(TelemetryFile(path, append=False)) as telemetry:
        yield lambda name, result: telemetry.write(describe(result) | {"file": name})
