"""Restore a camera, a video, a photo or a folder."""

import argparse
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn, get_args

from damenet.configs.stream import StreamConfig, View, load_stream_config
from damenet.core.photos import PICTURE_SUFFIXES, find_photos
from damenet.errors import DamenetError
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO, DemoSource
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.photo_files.left_out import refuse_unsupported_picture
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import check_telemetry_path, plan_outputs, refuse_overlap
from damenet.runtime.sinks.telemetry import TelemetryFile, describe
from damenet.runtime.sinks.window import why_no_window
from damenet.runtime.sources import Source, open_source
from damenet.runtime.sources.passwords import hide_passwords
from damenet.runtime.stills import restore_photos
from damenet.runtime.writable import check_writable

logger = logging.getLogger(__name__)

_FOR_PHOTOS = {"version", "input", "output", "telemetry", "model", "backend", "bypass"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # so that only what is typed overrides --config
    refuse = parser.error

    def refuse_discreetly(message: str) -> NoReturn:
        refuse(hide_passwords(message))

    parser.error = refuse_discreetly  # type: ignore[method-assign]
    switch = argparse.BooleanOptionalAction

    source = parser.add_argument_group("source")
    add = source.add_mutually_exclusive_group().add_argument
    add("--camera", nargs="?", const="0", help="0 (default), /dev/video0 or csi://0")
    add("--input", help="a video, a photo, a folder, rtsp://... or a GStreamer pipeline")
    add("--demo", nargs="?", const=True, metavar="PHOTO", help="fly over a photo in bad weather")
    add = source.add_argument
    add("--size", metavar="1280x720", help="or 720p: the size to ask a camera for, or the demo's")
    add("--fps", metavar="30", help="the rate to ask a camera for, or the demo's")
    add("--max-frames", metavar="N", help="stop after this many frames")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="BUNDLE", help="a folder from `damenet export` (default: shipped)")
    add("--backend", choices=["auto", "tensorrt", "onnxruntime"], help="default: auto")
    add("--bypass", action=switch, help="start with restoration switched off")

    add = parser.add_argument_group("outputs").add_argument
    add("--output", action="append", help="a file, a folder or rtp://HOST:PORT (repeatable)")
    add("--raw-output", metavar="PATH", help="also record the input, to a file or a folder")
    add("--telemetry", metavar="FILE.jsonl", help="a line of JSON for each frame")
    add("--view", choices=get_args(View), help="what --output and --window show")
    add("--bitrate-kbps", metavar="N", help="the most for each encode (default when live: 4000)")
    add("--segment-seconds", metavar="S", help="split recordings into numbered files this long")
    add("--max-disk-gb", metavar="GB", help="delete the oldest segments to stay under this")

    add = parser.add_argument_group("controls").add_argument
    add("--window", action=switch, help="show the video in a window")
    add(
        "--preview",
        nargs="?",
        const=True,
        metavar="[HOST:]PORT",
        help="serve a page with the video and a bypass switch (default: 127.0.0.1:8080)",
    )
    add("--mavlink", metavar="LINK", help="udpout:HOST:PORT, udpin:HOST:PORT or /dev/PORT,BAUD")
    add("--mavlink-system", metavar="ID", help="the vehicle's system ID (default: 1)")
    add("--config", type=Path, metavar="FILE.yaml", help="any of these flags; typed ones win")


def run(arguments: argparse.Namespace) -> int:
    flags = dict(vars(arguments))
    config_path = flags.pop("config", None)
    config = load_stream_config(config_path, flags)
    refuse_overlap(filter(None, [config.telemetry]), config_path)
    path = Path(config.input or "")
    refuse_unsupported_picture(path)
    # Path's own tests raise on a name as long as a pipeline.
    is_photo = path.suffix.lower() in PICTURE_SUFFIXES and os.path.exists(path)  # noqa: PTH110
    if config.input and (is_photo or os.path.isdir(path)):  # noqa: PTH112
        return _run_photos(config, path)
    return _run_video(config)


def _run_video(config: StreamConfig) -> int:
    if config.window and (reason := why_no_window()):
        raise DamenetError(f"cannot open a window, as {reason}: use --preview and a browser")
    source: Source
    draw = None
    if config.demo:
        input_file = SHIPPED_PHOTO if config.demo is True else config.demo
        source = demo = DemoSource(input_file, config.size, config.fps)
        draw = demo.draw if config.view in (None, "side-by-side") else None
    else:
        text = config.camera or config.input or ""
        source, input_file = open_source(text, config.size, config.fps), Path(text)
    with source:
        if config.size and not source.takes_size:
            logger.warning("--size is for cameras: %s keeps its own size", source.name)
        if config.fps and not source.live and source.fps != config.fps:
            logger.warning("--fps is for cameras: %s keeps its own timing", source.name)
        config = _with_default_output(config, source, input_file)
        plan = plan_outputs(config, source.live, None if source.live else input_file)
        with Restorer(config.model, config.backend) as restorer:
            restorer.bypass = config.bypass
            pipeline = Pipeline(config, source, restorer, plan, draw)
            with _on_stop_signals(pipeline.stop):
                pipeline.run()
    if source.live:
        return 0
    modes = pipeline.monitor.modes
    if pipeline.stopped:
        raise DamenetError(f"stopped after {modes.total()} frames, which are in the outputs")
    if (latest := pipeline.monitor.latest) and modes["fault"] == modes.total():
        raise DamenetError(f"no frame could be restored, so the output is raw: {latest.fault}")
    for recording in plan.recordings + plan.raw_recordings:
        if not recording.segment_s:
            print(f"Wrote {recording.path}")
    return 0


def _with_default_output(config: StreamConfig, source: Source, input_file: Path) -> StreamConfig:
    seen = config.output or config.raw_output or config.window or config.preview
    if seen or (config.telemetry and not config.demo):
        return config
    if source.live and why_no_window() is None:
        logger.info("no --output: showing a window")
        return config.model_copy(update={"window": True})
    if source.live:
        name = "restored.mp4"
    else:
        name = "demo.mp4" if config.demo else f"{input_file.stem}-restored.mp4"
    logger.info("no --output: writing %s", name)
    return config.model_copy(update={"output": (name,)})


def _run_photos(config: StreamConfig, source: Path) -> int:
    if unused := sorted(config.model_dump(exclude_defaults=True).keys() - _FOR_PHOTOS):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        logger.warning("ignoring %s: the input is not video", flags)
    output = _photo_output(config, source)
    check_telemetry_path(config.telemetry)
    refuse_overlap(filter(None, [output, config.telemetry]), source)
    if config.telemetry:
        check_writable(config.telemetry)
    with Restorer(config.model, config.backend) as restorer, _photo_log(config.telemetry) as log:
        restorer.bypass = config.bypass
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


@contextmanager
def _on_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    before = {
        number: signal.signal(number, lambda *_: stop())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
