"""The capture process. Each line on stdin is an address to open and read until it fails."""

import json
import os
import queue
import sys
import threading
import time
from typing import IO

from damenet.runtime.sources.address import LiveAddress
from damenet.runtime.sources.camera import describe_mode, open_camera, read_frames
from damenet.runtime.sources.wire import send

from damenet.errors import DamenetError

_RELEASE_TIMEOUT_S = 1.0


def main() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # camera drivers print to stdout
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while (request := requests.get()) is not None:
        try:
            _relay(LiveAddress(**json.loads(request)), pipe, requests)
            send(pipe, event="ended")
        except DamenetError as error:
            send(pipe, event="refused", reason=str(error))
    os._exit(0)  # without waiting on the libraries' own threads


def _listen(requests: "queue.SimpleQueue[bytes | None]") -> None:
    """The end of stdin means that the parent closed the source, or died."""
    for line in sys.stdin.buffer:
        requests.put(line)
    requests.put(None)
    time.sleep(_RELEASE_TIMEOUT_S)
    os._exit(0)


def _relay(
    address: LiveAddress, pipe: IO[bytes], requests: "queue.SimpleQueue[bytes | None]"
) -> None:
    camera = open_camera(address)
    try:
        if not camera.isOpened():
            return
        send(pipe, event="opened", mode=describe_mode(camera))
        for frame_bgr in read_frames(camera, address.name):
            if not requests.empty():
                return
            send(pipe, frame_bgr, event="frame", time=time.time())
    finally:
        camera.release()
