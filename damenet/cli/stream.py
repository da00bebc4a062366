"""Restore a camera, videos, photos or folders."""

import argparse
import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NoReturn, get_args

from damenet.cli import card
from damenet.configs.stream import Codec, StreamConfig, TierChoice, View, load_stream_config
from damenet.core.factors import FACTORS
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.runtime.app.controls import apply_controls
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO, DemoSource
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.app.stand_in import or_stand_in
from damenet.runtime.app.systemd import ServiceWatchdog
from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sinks.plan import Plan, plan_outputs, refuse_overlap
from damenet.runtime.sinks.window import why_no_window
from damenet.runtime.sources import Source, open_source
from damenet.runtime.sources.address import parse_live
from damenet.runtime.sources.passwords import hide_passwords

logger = logging.getLogger(__name__)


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
    add(
        "--input",
        action="extend",
        nargs="+",
        help="videos, photos and folders; or one of rtsp://..., udp://HOST:PORT, srt://..., "
        "FILE.sdp and a GStreamer pipeline",
    )
    add("--demo", nargs="?", const=True, metavar="PHOTO", help="fly over a photo in bad weather")
    add = source.add_argument
    add("--size", metavar="1280x720", help="or 720p: the size to ask a camera for, or the demo's")
    add("--fps", metavar="30", help="the rate to ask a camera for, or the demo's")
    add("--max-frames", metavar="N", help="stop after this many frames")
    add("--survey", action=switch, help="one decision and one light for overlapping photos")
    add("--resume", action=switch, help="skip the files that an earlier run finished")

    add_control_arguments(parser)

    add = parser.add_argument_group("outputs").add_argument
    add(
        "--output",
        action="append",
        help="a file, a folder, rtp://HOST:PORT, udp://HOST:PORT, srt://... or "
        "rtsp://HOST:PORT/PATH (repeatable)",
    )
    add("--raw-output", metavar="PATH", help="also record the input, to a file or a folder")
    add("--telemetry", metavar="FILE.jsonl", help="a line of JSON for each frame")
    add("--view", choices=get_args(View), help="what --output and --window show")
    add("--codec", choices=get_args(Codec), help="default: h264")
    add("--bitrate-kbps", metavar="N", help="the most for each encode (default when live: 4000)")
    add("--link-kbps", metavar="N", help="give network outputs their own encode, at this rate")
    add("--segment-seconds", metavar="S", help="split recordings into numbered files this long")
    add("--max-disk-gb", metavar="GB", help="delete the oldest segments to stay under this")

    add = parser.add_argument_group("watching and steering").add_argument
    add("--window", action=switch, help="show the video in a window")
    add(
        "--preview",
        nargs="?",
        const=True,
        metavar="[HOST:]PORT",
        help="serve a page with the video and the controls (default: 127.0.0.1:8080)",
    )
    add("--mavlink", metavar="LINK", help="udpout:HOST:PORT, udpin:HOST:PORT or /dev/PORT,BAUD")
    add("--mavlink-system", metavar="ID", help="the vehicle's system ID (default: 1)")
    add("--mavlink-component", metavar="ID", help="our camera ID, from 100 (default) to 105")
    add("--config", type=Path, metavar="FILE.yaml", help="any of these flags; typed ones win")


def add_control_arguments(parser: argparse.ArgumentParser) -> None:
    """One flag for each field of ControlConfig."""
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="BUNDLE", help="a folder from `damenet export` (default: shipped)")
    add("--backend", choices=["auto", "tensorrt", "onnxruntime"], help="default: auto")

    add = parser.add_argument_group("controls").add_argument
    add("--bypass", action=argparse.BooleanOptionalAction, help="start with restoration off")
    add(
        "--factor",
        action="append",
        metavar="snow=off",
        help=f"off, auto (default) or on, for one of {', '.join(FACTORS)} (repeatable)",
    )
    add("--strength", metavar="0.5", help="from 0, the input, to 1 (default)")
    add("--protect", action="append", metavar="X,Y,W,H", help="leave as it came (repeatable)")
    add("--tier", choices=get_args(TierChoice), help="which restorer runs (default: auto)")
    add(
        "--min-fps",
        metavar="N",
        help="when live, use the tone tier rather than fall below this "
        "rate (default: 20; 0 for never)",
    )


def run(arguments: argparse.Namespace) -> int:
    flags = dict(vars(arguments))
    config_path = flags.pop("config", None)
    config = load_stream_config(config_path, flags)
    refuse_overlap(filter(None, [config.telemetry]), config_path)
    if config.window and (reason := why_no_window()):
        raise DamenetError(f"cannot open a window, as {reason}: use --preview and a browser")
    live = [address for address in map(parse_live, config.inputs) if address]
    if live and len(config.inputs) > 1:
        raise DamenetError(f"{live[0].name} is live, so it must be the only --input")
    if config.inputs and not live:
        return card.run(config, lambda: _open_restorer(config))
    if config.survey or config.resume:
        raise DamenetError("--survey and --resume are for files and folders, given by --input")
    return _run_demo(config) if config.demo else _run_camera(config)


def _open_restorer(config: StreamConfig) -> Restorer:
    return apply_controls(config, Restorer(config.model, config.backend))


def _run_camera(config: StreamConfig) -> int:
    text = config.camera or config.inputs[0]
    with open_source(text, config.size, config.fps) as source:
        if source.live:
            if config.size and not source.takes_size:
                logger.warning("--size is for cameras: %s keeps its own size", source.name)
            config = _with_default_output(config, "restored.mp4")
            _run_pipeline(config, source, plan_outputs(config, True, None))
            return 0
    from_file = config.model_copy(update={"camera": None, "input": text})
    return card.run(from_file, lambda: _open_restorer(config))


def _run_demo(config: StreamConfig) -> int:
    photo = config.demo if isinstance(config.demo, Path) else SHIPPED_PHOTO
    with closing(DemoSource(photo, config.size, config.fps)) as source:
        config = _with_default_output(config, "demo.mp4")
        plan = plan_outputs(config, False, photo)
        draw = source.draw if config.view in (None, "side-by-side") else None
        _run_pipeline(config, source, plan, draw).check_complete()
    for recording in plan.recordings + plan.raw_recordings:
        if not recording.segment_s:
            print(f"Wrote {recording.path}")
    return 0


def _run_pipeline(
    config: StreamConfig, source: Source, plan: Plan, draw: Callable[[Result], Frame] | None = None
) -> Pipeline:
    model = partial(Restorer, config.model, config.backend)
    restorer = apply_controls(config, or_stand_in(model) if source.live else model())
    with closing(restorer):
        watchdog = ServiceWatchdog(source.name)
        pipeline = Pipeline(config, source, restorer, plan, draw, on_status=[watchdog.report])
        with on_stop_signals(pipeline.stop):
            pipeline.run()
    return pipeline


def _with_default_output(config: StreamConfig, name: str) -> StreamConfig:
    seen = config.output or config.raw_output or config.window or config.preview
    if seen or (config.telemetry and not config.demo):
        return config
    if not config.demo and why_no_window() is None:
        logger.info("no --output: showing a window")
        return config.model_copy(update={"window": True})
    logger.info("no --output: writing %s", name)
    return config.model_copy(update={"output": (name,)})
