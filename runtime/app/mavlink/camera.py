"""Announce the video to the ground station, report the status, and take the controls."""

import logging
import math
import time
from collections.abc import Sequence
from threading import Event, Thread
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from damenet import __version__
from damenet.configs.stream import CAMERA_COMPONENTS, StreamConfig
from damenet.errors import DamenetError
from damenet.runtime.app.mavlink.link import Link
from damenet.runtime.app.mavlink.parameters import NAMES, Parameters
from damenet.runtime.app.mavlink.reports import Reporter
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.status import Problem
from damenet.runtime.live.outputs.encoder import LIVE_BITRATE_KBPS
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.outputs.plan import Plan

logger = logging.getLogger(__name__)

_REPORT_S = 1.0
_POLL_S = 0.1
_GONE_S = 5.0
"""A component that sends no heartbeat for this long has left."""
_ANNOUNCE_AGAIN_S = 10.0
"""A station can be heard before it has found the vehicle, and until then takes no parameters."""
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
_STREAM_TYPES = {
    "rtp": mavlink.VIDEO_STREAM_TYPE_RTPUDP,
    "udp": 3,  # MPEG-TS, which pymavlink's releases name differently
    "rtsp": mavlink.VIDEO_STREAM_TYPE_RTSP,
}
_ENCODINGS = {
    "h264": mavlink.VIDEO_STREAM_ENCODING_H264,
    "h265": mavlink.VIDEO_STREAM_ENCODING_H265,
}
_URI_BYTES = 160


class MavlinkCamera:
    def __init__(self, config: StreamConfig, monitor: Monitor, plan: Plan, draw: View) -> None:
        """`draw` is the view that is sent, which sets the picture's size."""
        self._link = Link(str(config.mavlink), config.mavlink_system, config.mavlink_component)
        self._mav = self._link.mav
        self._monitor, self._draw, self._codec = monitor, draw, plan.codec
        self._kbps = plan.link_kbps or config.bitrate_kbps or LIVE_BITRATE_KBPS
        self._is_camera = config.mavlink_component in CAMERA_COMPONENTS
        # A station that finds a camera with no stream and no shutter hides its own record button.
        self._advert = plan.advert if self._is_camera else None
        self._reporter = Reporter(self._mav)
        self._parameters = Parameters(monitor)
        self._told_values = self._parameters.read()
        self._started_s = time.monotonic()
        self._twin_heard_s = self._station_heard_s = -math.inf
        self._announce_at_s = math.inf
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
        kind = mavlink.MAV_TYPE_CAMERA if self._is_camera else mavlink.MAV_TYPE_ONBOARD_CONTROLLER
        self._mav.heartbeat_send(
            kind, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, mavlink.MAV_STATE_ACTIVE
        )
        problem = None
        if self._link.problem:
            problem = Problem("no MAVLink", self._link.problem)
        elif self._has_twin:
            problem = Problem("another camera has our ID", self._twin_advice, "warning")
        self._monitor.report("MAVLink", problem)
        status = self._monitor.status()
        # A camera takes a moment to open, which is no loss of signal.
        if status.latest or status.silent_s > _GONE_S:
            self._reporter.report(status, self._uptime_ms())
        if time.monotonic() >= self._announce_at_s:
            self._announce_at_s = math.inf
            self._send_parameters(NAMES)
        values = self._parameters.read()
        self._send_parameters([name for name in NAMES if values[name] != self._told_values[name]])

    @property
    def _has_twin(self) -> bool:
        return time.monotonic() - self._twin_heard_s < _GONE_S

    @property
    def _twin_advice(self) -> str:
        return f"component {self._mav.srcComponent} is taken, so give another --mavlink-component"

    def _handle(self, message: Any) -> None:
        kind, now_s = message.get_type(), time.monotonic()
        sender = message.get_srcSystem(), message.get_srcComponent()
        if kind == "HEARTBEAT" and sender == (self._mav.srcSystem, self._mav.srcComponent):
            if not self._has_twin:
                logger.warning("another MAVLink camera has our IDs: %s", self._twin_advice)
            self._twin_heard_s = now_s
        elif kind == "HEARTBEAT" and message.type == mavlink.MAV_TYPE_GCS:
            if now_s - self._station_heard_s > _GONE_S:
                self._reporter.start_afresh()
                # With ArduPilot, QGroundControl asks only the autopilot for its parameters.
                self._send_parameters(NAMES)
                self._announce_at_s = now_s + _ANNOUNCE_AGAIN_S
            self._station_heard_s = now_s
        system = getattr(message, "target_system", None)
        component = getattr(message, "target_component", None)
        if system not in (0, self._mav.srcSystem) or component not in (0, self._mav.srcComponent):
            return
        if kind in ("COMMAND_LONG", "COMMAND_INT"):
            self._command(message, addressed=component != 0)
        elif kind == "PARAM_SET" and message.param_id in NAMES:
            self._set(message.param_id, message.param_value)
            self._send_parameters([message.param_id])  # the old value is how the protocol refuses
        elif kind == "PARAM_REQUEST_LIST":
            self._send_parameters(NAMES)
        elif kind == "PARAM_REQUEST_READ" and 0 <= message.param_index < len(NAMES):
            self._send_parameters([NAMES[message.param_index]])
        elif kind == "PARAM_REQUEST_READ" and message.param_id in NAMES:
            self._send_parameters([message.param_id])

    def _command(self, message: Any, addressed: bool) -> None:
        reply, result = None, mavlink.MAV_RESULT_UNSUPPORTED
        if message.command == mavlink.MAV_CMD_USER_1 and addressed:
            result = self._set("DAME_BYPASS", message.param1)
        elif message.command == mavlink.MAV_CMD_USER_2 and addressed:
            result = mavlink.MAV_RESULT_DENIED
            if message.param1 in range(len(NAMES)):
                result = self._set(NAMES[int(message.param1)], message.param2)
        elif self._has_twin:  # the shutter, say, is the real camera's to answer
            return
        elif message.command == mavlink.MAV_CMD_REQUEST_MESSAGE and math.isfinite(message.param1):
            reply = self._reply(int(message.param1))
        elif message.command in _OLD_REQUESTS:
            reply = self._reply(_OLD_REQUESTS[message.command])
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

    def _set(self, name: str, value: float) -> int:
        try:
            self._parameters.write(name, value)
        except DamenetError as error:
            self._reporter.say(mavlink.MAV_SEVERITY_WARNING, str(error))
            return int(mavlink.MAV_RESULT_DENIED)
        return int(mavlink.MAV_RESULT_ACCEPTED)

    def _send_parameters(self, names: Sequence[str]) -> None:
        values, kind = self._parameters.read(), mavlink.MAV_PARAM_TYPE_REAL32
        for name in names:
            self._told_values[name] = value = values[name]
            self._mav.param_value_send(name.encode(), value, kind, len(NAMES), NAMES.index(name))

    def _reply(self, message_id: int) -> Any:
        now_ms = self._uptime_ms()
        if self._advert is None:
            return None
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION:
            return self._camera_information()
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_SETTINGS:
            video = mavlink.CAMERA_MODE_VIDEO
            return self._mav.camera_settings_encode(now_ms, video, math.nan, math.nan)
        if message_id == mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS:
            return self._mav.camera_capture_status_encode(now_ms, 0, 0, 0, 0, 0)
        if message_id == mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS:
            return self._mav.video_stream_status_encode(**self._stream_status())
        if message_id == mavlink.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION:
            return self._mav.video_stream_information_encode(
                count=1,
                type=_STREAM_TYPES[self._advert.scheme],
                name=b"damenet",
                uri=self._advert.uri.encode()[:_URI_BYTES],
                encoding=_ENCODINGS[self._codec],
                **self._stream_status(),
            )
        return None

    def _camera_information(self) -> Any:
        latest = self._monitor.latest
        height, width = latest.picture.size_hw if latest else (0, 0)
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
            flags=mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM,
            cam_definition_version=0,
            cam_definition_uri=b"",
        )

    def _stream_status(self) -> dict[str, float]:
        status = self._monitor.status()
        latest = status.latest
        height, width = self._draw(latest).size_hw if latest else (0, 0)
        return {
            "stream_id": _STREAM_ID,
            "flags": mavlink.VIDEO_STREAM_STATUS_FLAGS_RUNNING if status.signal else 0,
            "framerate": status.fps,
            "resolution_h": width,
            "resolution_v": height,
            "bitrate": self._kbps * 1000,
            "rotation": 0,
            "hfov": 0,
        }

    def _uptime_ms(self) -> int:
        return round(1000 * (time.monotonic() - self._started_s)) % 2**32
