"""Announce the video to the ground station, report the scores, and take the pilot's switch."""

import logging
import math
import time
from collections.abc import Callable
from threading import Event, Thread
from typing import Any, NamedTuple

from damenet.runtime.app.mavlink.link import Link
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.restorer import Result
from pymavlink.dialects.v20 import common as mavlink

from damenet import __version__
from damenet.core.frames import Frame

logger = logging.getLogger(__name__)

_REPORT_S = 1.0
_POLL_S = 0.1
_NAME_BYTES = 10
_PARAMETER = "DAME_BYPASS"
_STREAM_ID = 1
_OLD_REQUESTS = {  # ground stations try these as well as MAV_CMD_REQUEST_MESSAGE
    mavlink.MAV_CMD_REQUEST_CAMERA_INFORMATION: mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION,
    mavlink.MAV_CMD_REQUEST_CAMERA_SETTINGS: mavlink.MAVLINK_MSG_ID_CAMERA_SETTINGS,
    mavlink.MAV_CMD_REQUEST_CAMERA_CAPTURE_STATUS: mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS,
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION: (
        mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION
    ),
    mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_STATUS: mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS,
}
_NOTICES = {
    "working": (mavlink.MAV_SEVERITY_INFO, b"damenet: restoration on"),
    "bypass": (mavlink.MAV_SEVERITY_NOTICE, b"damenet: bypass, raw picture"),
    "fault": (mavlink.MAV_SEVERITY_WARNING, b"damenet: fault, raw picture"),
    "lost": (mavlink.MAV_SEVERITY_WARNING, b"damenet: no signal from the camera"),
}


class StreamAdvert(NamedTuple):
    port: int
    bitrate_kbps: int
    draw: Callable[[Result], Frame]
    """The view that is sent, which sets the picture's size."""


class MavlinkCamera:
    def __init__(
        self, address: str, system: int, monitor: Monitor, advert: StreamAdvert | None
    ) -> None:
        self._link = Link(address, system)
        self._mav = self._link.mav
        self._monitor, self._advert = monitor, advert
        self._started_s = time.monotonic()
        self._state = "lost"
        self._closed = Event()
        self._thread = Thread(target=self._serve, name="mavlink", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(5 * _POLL_S)

    def _serve(self) -> None:
        report_at_s = 0.0
        while not self._closed.is_set():
            if time.monotonic() >= report_at_s:
                report_at_s = time.monotonic() + _REPORT_S
                self._report()
            for message in self._link.receive(_POLL_S):
                self._handle(message)
        self._link.close()

    def _report(self) -> None:
        monitor, latest = self._monitor, self._monitor.latest
        self._mav.heartbeat_send(
            mavlink.MAV_TYPE_CAMERA, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, mavlink.MAV_STATE_ACTIVE
        )
        values = {"bypass": float(monitor.bypass)}
        state = "lost"
        if latest is not None and monitor.has_signal:
            values |= latest.scores | {"latency_ms": latest.latency_ms, "fps": monitor.fps}
            state = latest.mode if latest.mode in _NOTICES else "working"
        for name, value in values.items():
            self._mav.named_value_float_send(self._uptime_ms(), name.encode()[:_NAME_BYTES], value)
        if state != self._state:
            self._state = state
            self._mav.statustext_send(*_NOTICES[state])

    def _handle(self, message: Any) -> None:
        system = getattr(message, "target_system", None)
        component = getattr(message, "target_component", None)
        if system not in (0, self._mav.srcSystem) or component not in (0, self._mav.srcComponent):
            return
        kind = message.get_type()
        if kind in ("COMMAND_LONG", "COMMAND_INT"):
            self._command(message, addressed=component != 0)
        elif kind == "PARAM_SET" and message.param_id == _PARAMETER:
            self._switch(message.param_value)
            self._send_parameter()
        elif kind == "PARAM_REQUEST_LIST" or (
            kind == "PARAM_REQUEST_READ"
            and (message.param_index == 0 or message.param_id == _PARAMETER)
        ):
            self._send_parameter()

    def _command(self, message: Any, addressed: bool) -> None:
        reply, result = None, mavlink.MAV_RESULT_UNSUPPORTED
        if message.command == mavlink.MAV_CMD_REQUEST_MESSAGE and math.isfinite(message.param1):
            reply = self._reply(int(message.param1))
        elif message.command in _OLD_REQUESTS:
            reply = self._reply(_OLD_REQUESTS[message.command])
        elif message.command == mavlink.MAV_CMD_USER_1 and addressed:
            known = self._switch(message.param1)
            result = mavlink.MAV_RESULT_ACCEPTED if known else mavlink.MAV_RESULT_DENIED
        elif message.command == mavlink.MAV_CMD_VIDEO_START_STREAMING and self._advert:
            result = mavlink.MAV_RESULT_ACCEPTED  # it always is streaming
        if reply is not None:
            result = mavlink.MAV_RESULT_ACCEPTED
        # To refuse a command sent to every component would be to answer for the autopilot.
        if addressed or result == mavlink.MAV_RESULT_ACCEPTED:
            sender = message.get_srcSystem(), message.get_srcComponent()
            self._mav.command_ack_send(message.command, result, 0, 0, *sender)
        if reply is not None:
            self._mav.send(reply)

    def _switch(self, value: float) -> bool:
        if value not in (0, 1):
            return False
        self._monitor.bypass = bool(value)
        logger.info("bypass switched %s over MAVLink", "on" if value else "off")
        return True

    def _send_parameter(self) -> None:
        # A float, because PX4 and ArduPilot pack integer parameters differently.
        value, kind = float(self._monitor.bypass), mavlink.MAV_PARAM_TYPE_REAL32
        self._mav.param_value_send(_PARAMETER.encode(), value, kind, 1, 0)

    def _reply(self, message_id: int) -> Any:
        now_ms = self._uptime_ms()
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION:
            return self._camera_information()
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_SETTINGS:
            video = mavlink.CAMERA_MODE_VIDEO
            return self._mav.camera_settings_encode(now_ms, video, math.nan, math.nan)
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS:
            return self._mav.camera_capture_status_encode(now_ms, 0, 0, 0, 0, 0)
        if self._advert is None:
            return None
        if message_id == mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS:
            return self._mav.video_stream_status_encode(**self._stream_status(self._advert))
        if message_id == mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION:
            return self._mav.video_stream_information_encode(
                count=1,
                type=mavlink.VIDEO_STREAM_TYPE_RTPUDP,
                name=b"damenet",
                uri=str(self._advert.port).encode(),  # for RTP, the port to listen on
                encoding=mavlink.VIDEO_STREAM_ENCODING_H264,
                **self._stream_status(self._advert),
            )
        return None

    def _camera_information(self) -> Any:
        latest = self._monitor.latest
        height, width = latest.raw.shape[:2] if latest else (0, 0)
        major, minor, patch = (int(part) for part in __version__.split(".")[:3])
        return self._mav.camera_information_encode(
            time_boot_ms=self._uptime_ms(),
            vendor_name=b"damenet".ljust(32, b"\0"),
            model_name=b"DAME-Net".ljust(32, b"\0"),
            firmware_version=major | minor << 8 | patch << 16,
            focal_length=math.nan,
            sensor_size_h=math.nan,
            sensor_size_v=math.nan,
            resolution_h=width,
            resolution_v=height,
            lens_id=0,
            flags=mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM if self._advert else 0,
            cam_definition_version=0,
            cam_definition_uri=b"",
        )

    def _stream_status(self, advert: StreamAdvert) -> dict[str, float]:
        latest = self._monitor.latest
        height, width = advert.draw(latest).shape[:2] if latest else (0, 0)
        return {
            "stream_id": _STREAM_ID,
            "flags": mavlink.VIDEO_STREAM_STATUS_FLAGS_RUNNING,
            "framerate": self._monitor.fps,
            "resolution_h": width,
            "resolution_v": height,
            "bitrate": advert.bitrate_kbps * 1000,
            "rotation": 0,
            "hfov": 0,
        }

    def _uptime_ms(self) -> int:
        return round(1000 * (time.monotonic() - self._started_s)) % 2**32
