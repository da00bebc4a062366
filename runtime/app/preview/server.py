"""Serve the preview page, the newest frames, the status and the controls."""

import ipaddress
import json
import logging
import secrets
import socket
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

import cv2
import numpy as np

from damenet.configs.stream import Endpoint
from damenet.core.picture import Picture
from damenet.errors import DamenetError
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.preview.history import History

logger = logging.getLogger(__name__)

_SCRIPTS = ("page", "board", "picture", "controls")
_ASSETS = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_HEADERS = {
    "Cache-Control": "no-store",
    # Another site may neither frame the page to steal a click, nor show the camera's picture.
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MAX_BODY_BYTES = 4096
_MIN_SIDE, _MAX_SIDE = 64, 1280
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
        self.run = secrets.token_hex(4)
        """Tells this run's frames from those of the last, which had the same numbers."""
        self.history = History()
        self.closed = False
        machine = socket.gethostname().lower()
        self.names = {"localhost", machine, f"{machine}.local", address.host.lower()}
        self.url = f"http://{address.host}:{self.server_address[1]}/"
        Thread(target=self.serve_forever, args=(_POLL_S,), name="preview", daemon=True).start()
        logger.info("preview at %s", self.url)

    def close(self) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()

    def service_actions(self) -> None:
        """Runs at every poll, so that a gap is noted even while no page is open."""
        self.history.note(self.monitor.status(), time.monotonic())

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a preview request failed", exc_info=True)  # as when a tab is closed


class _Handler(BaseHTTPRequestHandler):
    server: PreviewServer
    timeout = 10
    # A new connection for each picture would cost a round trip of the radio link.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    error_content_type, error_message_format = "text/plain; charset=utf-8", "%(message)s\n"

    def parse_request(self) -> bool:
        """A connection that was kept open must not answer for a run that is over."""
        self.close_connection = True
        return not self.server.closed and super().parse_request()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self._is_addressed_to_us():
            self.send_error(HTTPStatus.FORBIDDEN, "Open the preview by the board's IP address")
        elif path in _ASSETS:
            name, kind = _ASSETS[path]
            self._reply((files("damenet.runtime.app.preview") / name).read_bytes(), kind)
        elif path == "/status":
            self._reply_status()
        elif path == "/frame.jpg":
            self._reply_frame(dict(parse_qsl(query)))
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
            self.send_error(
                HTTPStatus.FORBIDDEN,
                "Expected Content-Type: application/json, from a script or the preview page",
            )
        elif self.path not in ("/bypass", "/controls"):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            try:
                self.server.monitor.change(self._read_changes(), "the preview")
            except DamenetError as error:
                body, last = json.dumps({"error": str(error)}).encode(), {"Connection": "close"}
                self._reply(body, "application/json", last, HTTPStatus.BAD_REQUEST)
            else:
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

    def _read_changes(self) -> dict[str, Any]:
        length = _number(self.headers.get("Content-Length", ""))
        if length is None or length > _MAX_BODY_BYTES:
            raise DamenetError(f"expected a body of up to {_MAX_BODY_BYTES} bytes, and its length")
        try:
            body = json.loads(self.rfile.read(length))
        except (ValueError, RecursionError):
            body = None
        # A press that was held up, in the link or in a frozen program, has been shown as lost.
        run, _, deadline = self.headers.get("X-Deadline", "").partition(" ")
        if run == self.server.run and _clock_ms() > (_number(deadline) or 0):
            raise DamenetError("the change came too late, and was not made")
        if self.path == "/bypass":
            if not isinstance(body, bool):
                raise DamenetError("expected true or false")
            return {"bypass": body}
        if not isinstance(body, dict):
            raise DamenetError('expected JSON such as {"strength": 0.5}')
        return body

    def _reply_status(self) -> None:
        status = self.server.monitor.status().as_json()
        past = self.server.history.as_json(time.monotonic())
        status |= {"run": self.server.run, "clock_ms": _clock_ms(), "past_problems": past}
        self._reply(json.dumps(status, separators=(",", ":")).encode(), "application/json")

    def _reply_frame(self, query: dict[str, str]) -> None:
        result, age_s = self.server.monitor.picture()
        side = _number(query.get("side", str(_MAX_SIDE)))
        if side is None:
            self.send_error(HTTPStatus.BAD_REQUEST, "Expected side as a whole number of pixels")
        elif result is None:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif (name := f"{self.server.run}-{result.index}") == query.get("after"):
            self._reply(b"", "image/jpeg", status=HTTPStatus.NO_CONTENT)
        else:
            shown = [] if query.get("only") == "output" else [result.raw_picture]
            height, width = result.picture.size_hw
            facts = {
                "X-Frame": name,
                "X-Age-Ms": round(1000 * age_s),
                "X-Size": f"{width}x{height}",
            }
            jpeg = _jpeg([*shown, result.picture], min(max(side, _MIN_SIDE), _MAX_SIDE))
            self._reply(jpeg, "image/jpeg", facts)

    def _reply(
        self,
        body: bytes,
        kind: str,
        headers: dict[str, Any] | None = None,
        status: HTTPStatus = HTTPStatus.OK,
    ) -> None:
        self.send_response(status)
        content = {"Content-Type": kind, "Content-Length": len(body)}
        for name, value in {**_HEADERS, **content, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _clock_ms() -> int:
    return round(1000 * time.monotonic())


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 16 else None


def _jpeg(pictures: list[Picture], max_side: int) -> bytes:
    """Input and output go in one picture, so that the two are always of the same moment."""
    height, width = pictures[0].size_hw
    scale = min(1.0, max_side / max(height, width))
    size_hw = max(1, round(height * scale)), max(1, round(width * scale))
    parts = [picture.scaled(size_hw).bgr for picture in pictures]
    quality = 85 if max_side > _MAX_SIDE // 2 else 65  # on a thin link, pixels matter more
    return cv2.imencode(".jpg", np.hstack(parts), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
