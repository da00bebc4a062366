"""Messages from the capture process: a line of JSON, then the pixels if it announces a frame."""

import json
from typing import IO, Any

import numpy as np

from damenet.core.frames import Frame


def send(pipe: IO[bytes], frame_bgr: Frame | None = None, **fields: Any) -> None:
    if frame_bgr is not None:
        fields["shape"] = frame_bgr.shape
    pipe.write(json.dumps(fields).encode() + b"\n")
    if frame_bgr is not None:
        pipe.write(np.ascontiguousarray(frame_bgr).data)
    pipe.flush()


def receive(pipe: Any) -> dict[str, Any] | None:
    """The fields that were sent, with the picture under `frame`. None once the sender is gone."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        return None
    message = json.loads(line)
    if "shape" in message:
        message["frame"] = np.empty(message["shape"], np.uint8)
        if pipe.readinto(message["frame"].data) != message["frame"].nbytes:
            return None
    return message
