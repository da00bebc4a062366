"""Messages from the capture process: a line of JSON, then the pixels or bytes that it announces."""

import json
from typing import IO, Any

import numpy as np

from damenet.core.frames import Frame


def send(
    pipe: IO[bytes], frame_bgr: Frame | None = None, data: bytes | None = None, **fields: Any
) -> None:
    if frame_bgr is not None:
        fields["shape"] = frame_bgr.shape
    if data is not None:
        fields["bytes"] = len(data)
    pipe.write(json.dumps(fields).encode() + b"\n")
    if frame_bgr is not None:
        pipe.write(np.ascontiguousarray(frame_bgr).data)
    pipe.write(data or b"")
    pipe.flush()


def receive(pipe: Any) -> dict[str, Any] | None:
    """The fields that were sent, with `frame` and `data`. None once the sender is gone."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        return None
    message = json.loads(line)
    if "shape" in message:
        message["frame"] = np.empty(message["shape"], np.uint8)
        if pipe.readinto(message["frame"].data) != message["frame"].nbytes:
            return None
    if "bytes" in message:
        message["data"] = pipe.read(message["bytes"])
        if len(message["data"]) != message.pop("bytes"):
            return None
    return message
