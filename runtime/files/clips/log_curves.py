"""Find out whether a clip declares a log or HDR curve. Such video is flat on purpose."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av

from damenet.core.video import Video, open_container
from damenet.runtime.files.sidecars import Sidecars

_TRANSFERS = {9: "log", 10: "log", 16: "HDR, PQ", 18: "HDR, HLG"}  # as ITU-T H.273 numbers them
# DJI's "[color_md : d_log]", Sony's 'CaptureGammaEquation" value="s-log3"', and tags such as
# Apple's "customgamma=com.apple.rec2020.apple-log".
_DECLARED = re.compile(
    r"""(?:color_md|gamma[a-z]*)(?:"\s+value)?\s*[:=]\s*"?([\w.-]{0,40}(?:log|hlg)[\w-]{0,20})""",
    re.IGNORECASE,
)
_READ_CHARACTERS = 16384
_PACKETS_READ = 200


def declared_curve(video: Video, path: Path) -> str | None:
    """Its name, by the file's tags, its subtitles or a sidecar."""
    if name := _TRANSFERS.get(video.stream.codec_context.color_trc):
        return name
    return next((found[1] for found in map(_DECLARED.search, _texts(video, path)) if found), None)


def _texts(video: Video, path: Path) -> Iterator[str]:
    for tags in (video.container.metadata, video.stream.metadata):
        yield from map("=".join, tags.items())
    for sidecar in Sidecars.within(path.parent).of(path):
        if sidecar.suffix.lower() in (".srt", ".xml"):
            with suppress(OSError), sidecar.open(encoding="latin-1") as file:
                yield file.read(_READ_CHARACTERS).replace("\0", "")  # which UTF-16 has
    if video.container.streams.subtitles:
        with suppress(av.FFmpegError), open_container(path, video.name) as container:
            for packet in islice(container.demux(), _PACKETS_READ):
                if packet.stream.type == "subtitle":
                    yield bytes(packet).decode("latin-1")
