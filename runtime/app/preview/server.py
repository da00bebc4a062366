"""Serve the preview page, the newest frames and the bypass switch."""

import ipaddress
import json
import logging
import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

import cv2
import numpy as np
from damenet.configs.stream import Endpoint
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.telemetry import describe

from damenet.errors import DamenetError

logger = logging.getLogger(__name__)

_ASSETS = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    # Another site may neither frame the page to steal a click, nor show the camera's picture.
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MAX_BODY_BYTES = 64
_MAX_SIDE = 1280
_POLL_S = 0.1


class PreviewServer(ThreadingTCPServer):
    """Browsers ask for each picture, so the preview costs nothing while nobody looks."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, address: Endpoint, monitor: Monitor) -> None:
        try:
            super().__init__(tuple(address), _Handler)  # type: ignore[arg-type]
        except OSError as error:
            raise DamenetError(
                f"cannot serve the preview on {address.host}:{address.port}: {error.strerror}; "
                "give --preview another port or address"
            ) from error
        self.monitor = monitor
        machine = socket.gethostname().lower()
        self.names = {"localhost", machine, f"{machine}.local", address.host.lower()}
        self.url = f"http://{address.host}:{self.server_address[1]}/"
        Thread(target=self.serve_forever, args=(_POLL_S,), name="preview", daemon=True).start()
        logger.info("preview at %s", self.url)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a preview request failed", exc_info=True)  # as when a tab is closed


class _Handler(BaseHTTPRequestHandler):
    server: PreviewServer
    timeout = 10

    def do_GET(self) -> None:
        path, latest = self.path.partition("?")[0], self.server.monitor.latest
        if not self._is_addressed_to_us():
            self.send_error(HTTPStatus.FORBIDDEN, "Open the preview by the board's IP address")
        elif path in _ASSETS:
            name, kind = _ASSETS[path]
            self._reply((files("damenet.runtime.app.preview") / name).read_bytes(), kind)
        elif path == "/status":
            self._reply_status()
        elif path == "/frame.jpg" and latest is not None:
            self._reply(_pair_jpeg(latest), "image/jpeg")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        own_origin = f"http://{self.headers['Host']}"
        # A page on another site cannot send this content type without leave, which is never given.
        if (
            not self._is_addressed_to_us()
            or self.headers.get("Origin", own_origin) != own_origin
            or self.headers.get_content_type() != "application/json"
        ):
            self.send_error(HTTPStatus.FORBIDDEN, "Expected application/json from the preview page")
        elif self.path != "/bypass":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif (on := self._read_switch()) is None:
            self.send_error(HTTPStatus.BAD_REQUEST, "Expected true or false")
        else:
            self.server.monitor.bypass = on
            logger.info("bypass switched %s from the preview", "on" if on else "off")
            self._reply_status()

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each request would be ten a second."""

    def _is_addressed_to_us(self) -> bool:
        """A site that points its own name at this address (DNS rebinding) still sends that name."""
        host = self.headers.get("Host", "").lower().partition(":")[0]
        try:
            ipaddress.IPv4Address(host)
        except ValueError:
            return host in self.server.names
        return True

    def _read_switch(self) -> bool | None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
            return None
        return {b"true": True, b"false": False}.get(self.rfile.read(int(length)).strip())

    def _reply_status(self) -> None:
        monitor = self.server.monitor
        status = {
            "signal": monitor.has_signal,
            "bypass": monitor.bypass,
            "fps": round(monitor.fps, 1),
            "frame": monitor.latest and describe(monitor.latest),
        }
        self._reply(json.dumps(status).encode(), "application/json")

    def _reply(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _pair_jpeg(result: Result) -> bytes:
    """Input and output in one picture, so that the two are always of the same moment."""
    height, width = result.raw.shape[:2]
    scale = min(1.0, _MAX_SIDE / max(height, width))
    size_wh = max(1, round(width * scale)), max(1, round(height * scale))
    halves = [
        cv2.resize(f, size_wh, interpolation=cv2.INTER_AREA) for f in (result.raw, result.frame)
    ]
    return cv2.imencode(".jpg", np.hstack(halves), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
