"""Tell systemd that the stream has started, how it is, and that it has not hung."""

import os
import socket
from contextlib import suppress

from damenet.runtime.app.status import Status

_STALL_S = 30.0
_ARGUS_SILENCE_S = 30.0


class ServiceWatchdog:
    """Does nothing unless systemd has named a socket, as it does for `Type=notify`.

    A restart costs the pilot seconds of picture, so the watchdog goes unfed only when one could
    help. A lost camera is reconnected without one. But a CSI camera is read through
    nvargus-daemon, which can hang, and only the unit has the right to restart that.
    """

    def __init__(self, source: str) -> None:
        self._through_argus = source.lower().startswith("csi://") or "nvarguscamerasrc" in source
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address

    def report(self, status: Status) -> None:
        if not self._address:
            return
        hung = (status.state == "stalled" and status.silent_s > _STALL_S) or (
            status.state == "lost" and self._through_argus and status.silent_s > _ARGUS_SILENCE_S
        )
        lines = ["READY=1", f"STATUS={status.line}", *([] if hung else ["WATCHDOG=1"])]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.setblocking(False)
            link.sendto("\n".join(lines).encode(errors="replace"), self._address)
