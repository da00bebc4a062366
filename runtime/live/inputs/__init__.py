"""Where frames come from: video files, cameras, network streams and GStreamer pipelines."""

import os
from pathlib import Path

from damenet.runtime.live.inputs.address import parse_live
from damenet.runtime.live.inputs.base import Source
from damenet.runtime.live.inputs.file import FileSource
from damenet.runtime.live.inputs.live import LiveSource

__all__ = ["Source", "open_source"]


def open_source(
    source: int | str | os.PathLike[str],
    size_wh: tuple[int, int] | None = None,
    fps: float | None = None,
) -> Source:
    """Open a video file, `0`, `/dev/video0`, `csi://0`, a network stream or a GStreamer pipeline.

    A network stream is `rtsp://...`, `udp://HOST:PORT`, `srt://HOST:PORT` or an `.sdp` file.

    Iterating gives `Capture`s of (H, W, 3) uint8 BGR. A file gives every frame and ends. A live
    source gives its newest frame, and reconnects until it is closed. Its frames are scaled down to
    fit `size_wh`. USB and CSI cameras are asked for that size and `fps`; a file uses `fps` only if
    it has no timing of its own.
    """
    text = str(source) if isinstance(source, int) else os.fspath(source)
    address = parse_live(text, size_wh, fps)
    return FileSource(Path(text), fps) if address is None else LiveSource(address)
