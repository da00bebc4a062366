"""Restore a camera, videos, photos or folders."""

import argparse
import logging
from contextlib import closing
from pathlib import Path
from typing import get_args

from damenet.cli import card
from damenet.configs.controls import BACKEND_NAMES, TierChoice
from damenet.configs.stream import Codec, StreamConfig, View, load_stream_config
from damenet.core.factors import FACTORS
from damenet.errors import DamenetError
from damenet.runtime.app.controls import open_for_flight
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.app.systemd import ServiceWatchdog
from damenet.runtime.live.inputs import Source, open_source
from damenet.runtime.live.inputs.address import parse_live
from damenet.runtime.live.outputs.plan import plan_outputs, refuse_overlap
from damenet.runtime.live.outputs.window import why_no_window

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # so that only what is typed overrides --config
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
    add(
        "--size",
        metavar="1280x720",
        help="or 720p: scale a larger source down to fit; a camera is asked for it",
    )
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
    add("--overwrite", action=switch, help="replace files that are not this input's own outputs")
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
    add("--backend", choices=BACKEND_NAMES, help="default: auto")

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
    if (config.survey or config.resume) and (live or not config.inputs):
        raise DamenetError("--survey and --resume are for files and folders, given by --input")
    if config.demo:
        return card.run_demo(config)
    if live or config.camera:
        text = config.camera or config.inputs[0]
        with open_source(text, config.size, config.fps) as source:
            if source.live:
                return _run_live(config, source)
        config = config.model_copy(update={"camera": None, "input": text})
    return card.run(config)


def _run_live(config: StreamConfig, source: Source) -> int:
    if not (config.output or config.raw_output or config.telemetry or config.preview):
        if not config.window and why_no_window() is None:
            logger.info("no --output: showing a window")
            config = config.model_copy(update={"window": True})
        config = card.with_default_output(config, "restored.mp4")
    plan = plan_outputs(config, True, None)
    with closing(open_for_flight(config)) as restorer:
        watchdog = ServiceWatchdog(source.name)
        pipeline = Pipeline(config, source, restorer, plan, on_status=[watchdog.report])
        with on_stop_signals(pipeline.stop):
            pipeline.run()
    return 0
