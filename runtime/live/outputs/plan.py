"""Turn the output settings into files and receivers, refusing any that would destroy something."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from damenet.configs.stream import Codec, StreamConfig
from damenet.core.files import real_path, same_file
from damenet.core.photos import MEDIA_SUFFIXES
from damenet.errors import DamenetError
from damenet.runtime.files.writable import check_writable
from damenet.runtime.live.inputs.address import parse_live
from damenet.runtime.live.outputs.outlet import Sink
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.recording.places import Places
from damenet.runtime.live.recording.recorder import CONTAINERS, Recording
from damenet.runtime.live.recording.telemetry import holds_telemetry, open_descriptor
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.loops import refuse_loop
from damenet.runtime.live.transport.receivers import (
    Receiver,
    RtspServer,
    check_host,
    parse_receiver,
)
from damenet.runtime.live.transport.urls import looks_like_address, shown_url

logger = logging.getLogger(__name__)

_TELEMETRY_SHARE = 0.05  # of the disk cap: its lines come to 3% of video at the default rate
_SEGMENT_S = 300.0
_TELEMETRY_SUFFIXES = (".jsonl", ".ndjson")


class Writer(Sink[Shot], Protocol):
    """Encodes and stores one recording by itself.

    For each shot it must add or settle `shot.pts` in `places` without waiting for later shots: the
    telemetry waits on that.
    """

    places: Places


@dataclass(frozen=True)
class Advert:
    """The stream that a ground station should be told of."""

    scheme: str
    """"rtp", "udp" (MPEG-TS) or "rtsp"."""
    uri: str
    """The port to listen on, or for RTSP the address to play, without its login."""


@dataclass(frozen=True)
class Plan:
    recordings: tuple[Recording, ...]
    raw_recordings: tuple[Recording, ...]
    links: tuple[Receiver, ...]
    telemetry: Path | None
    codec: Codec = "h264"
    link_kbps: int | None = None
    make_writer: Callable[[Recording, View], Writer | None] | None = None
    """Given a recording and the view to draw. None leaves it to the shared encoder."""
    batch_name: str | None = None
    """The input file's, which each line of telemetry gives."""
    telemetry_bytes: int | None = None

    @property
    def advert(self) -> Advert | None:
        """MAVLink has no type for SRT, and a ground station cannot reach our loopback."""
        adverts = []
        for link in self.links:
            if isinstance(link, RtspServer):
                if not re.fullmatch(r"localhost|127\..*|::1", link.host):
                    adverts.append(Advert("rtsp", link.public_url))
            elif link.scheme != "srt":
                adverts.append(Advert(link.scheme, str(link.port)))
        return min(adverts, key=lambda advert: advert.scheme != "rtp", default=None)


def plan_outputs(config: StreamConfig, live: bool, input_file: Path | None) -> Plan:
    """`input_file` is the video or the demo's photo, which no output may touch."""
    stem = "demo" if input_file is None or config.demo else input_file.stem
    names = ("restored", "raw") if live else (stem, f"{stem}-raw")
    files = [text for text in config.output if "://" not in text]
    raw_files = [config.raw_output] if config.raw_output else []
    share_bytes, telemetry_bytes = _shares(config, len(files + raw_files), live)
    receivers = dict.fromkeys(parse_receiver(text) for text in config.output if "://" in text)
    if config.link_kbps and not receivers:
        logger.warning("ignoring --link-kbps: no --output goes to the network")
    if config.max_disk_gb and not (share_bytes or telemetry_bytes):
        logger.warning("ignoring --max-disk-gb: nothing is recorded")
    if config.segment_seconds and not files + raw_files:
        logger.warning("ignoring --segment-seconds: no video is recorded")
    if live and (source := parse_live(config.camera or next(iter(config.inputs), ""))):
        for receiver in receivers:
            refuse_loop(source, receiver)

    def recording(text: str, name: str) -> Recording:
        path, is_folder = _video_path(text, name)
        segment_s = config.segment_seconds
        if share_bytes or (live and is_folder):
            segment_s = segment_s or _SEGMENT_S
        return Recording(path, segment_s, share_bytes, live and is_folder and name == "raw")

    plan = Plan(
        tuple(recording(text, names[0]) for text in files),
        tuple(recording(text, names[1]) for text in raw_files),
        tuple(receivers),
        config.telemetry,
        config.codec,
        config.link_kbps,
        telemetry_bytes=telemetry_bytes,
    )
    everything = plan.recordings + plan.raw_recordings
    paths = [each.path for each in everything] + ([plan.telemetry] if plan.telemetry else [])
    deletable = [f for each in everything if share_bytes for f in each.numbered_files().values()]
    refuse_overlap(paths + deletable, input_file)
    check_telemetry_path(plan.telemetry)
    if not live:  # in flight nothing is replaced, and a missing disk or link may yet appear
        for path in paths:
            if open_descriptor(path) is None:
                check_writable(path)
        for receiver in receivers:
            check_host(receiver.host)
        for each in everything:
            _warn_of_segments(each)
    return plan


def _shares(config: StreamConfig, recordings: int, live: bool) -> tuple[int | None, int | None]:
    """How many bytes of the disk cap go to each recording, and to the telemetry."""
    if not config.max_disk_gb:
        return None, None
    cap_bytes, telemetry_bytes = config.max_disk_gb * 1e9, 0
    if live and config.telemetry:
        telemetry_bytes = math.ceil(cap_bytes * (_TELEMETRY_SHARE if recordings else 1))
    share_bytes = max(1, round((cap_bytes - telemetry_bytes) / recordings)) if recordings else None
    return share_bytes, telemetry_bytes or None


def refuse_overlap(outputs: Iterable[Path], input_path: Path | None) -> None:
    seen: list[Path] = []
    for path in outputs:
        if input_path is not None and _same(path, input_path):
            raise DamenetError(f"{path} is an input of this run: write to another path")
        if any(_same(path, other) for other in seen):
            raise DamenetError(f"{path} is named for two outputs: give each its own path")
        seen.append(path)


def check_telemetry_path(path: Path | None) -> None:
    """This also shields the photos of a folder, and a file that a pipeline reads."""
    if path is None:
        return
    if path.is_dir() or path.resolve().suffix.lower() in MEDIA_SUFFIXES:
        raise DamenetError(f"--telemetry writes lines of JSON: give a .jsonl file, not {path}")
    if open_descriptor(path) is not None or path.resolve().suffix.lower() in _TELEMETRY_SUFFIXES:
        return
    if path.is_file() and path.stat().st_size and not holds_telemetry(path):
        raise DamenetError(f"{path} is not telemetry, and would be lost: give a .jsonl file")


def _warn_of_segments(recording: Recording) -> None:
    """Segments suit a flight. From a file, a user expects one whole and fresh output."""
    if recording.max_bytes:
        logger.warning(
            "--max-disk-gb deletes the start of %s if the video outgrows it: "
            "leave it out to keep every frame",
            recording.path,
        )
    if recording.segment_s and (earlier := recording.numbered_files()):
        logger.warning(
            "%s already has segments, up to %s: this run's are numbered after them",
            recording.path,
            earlier[max(earlier)].name,
        )


def _same(first: Path, second: Path) -> bool:
    return same_file(first, second) or real_path(first) == real_path(second)


def _video_path(text: str, name: str) -> tuple[Path, bool]:
    if "://" in text:
        raise DamenetError(f"--raw-output takes a file or a folder, not {shown_url(text)}")
    path = Path(text)
    if looks_like_address(text) and not path.is_dir():
        raise DamenetError(
            f"{shown_url(text)} looks like an address: write it as rtp://HOST:PORT or "
            "rtsp://HOST:PORT/PATH, or start it with ./ for a folder of that name"
        )
    if path.is_dir() or text.endswith(("/", os.sep)) or not path.suffix:
        if path.exists() and not path.is_dir():
            raise DamenetError(f"{path} is not a folder: give a folder, or a name ending in .mp4")
        return path / f"{name}.mp4", True
    if path.suffix.lower() not in CONTAINERS:
        raise DamenetError(
            f"cannot record video to {path}: end the name in {', '.join(CONTAINERS)}, "
            "or in / for a folder"
        )
    return path, False
