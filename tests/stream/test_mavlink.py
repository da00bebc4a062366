import os
import select
import socket
from contextlib import closing

import pytest

from tests.stream.rig import free_port, wait_until

mavutil = pytest.importorskip("pymavlink.mavutil")
mavlink = pytest.importorskip("pymavlink.dialects.v20.common")

SYSTEM, CAMERA = 7, 100


@pytest.fixture
def station(flying, monkeypatch):
    """A ground station that has heard the camera, with the pipeline behind it."""
    monkeypatch.setenv("MAVLINK20", "1")
    port, video_port = free_port(socket.SOCK_DGRAM), free_port(socket.SOCK_DGRAM)
    with closing(mavutil.mavlink_connection(f"udpin:127.0.0.1:{port}", dialect="common")) as link:
        link.video_port = video_port
        link.pipeline = flying(
            output=f"rtp://127.0.0.1:{video_port}",
            mavlink=f"udpout:127.0.0.1:{port}",
            mavlink_system=SYSTEM,
        )
        link.heartbeat = hear(link, "HEARTBEAT")
        yield link


def hear(link, kind, condition=lambda _: True):
    def matching():
        while (message := link.recv_match(type=kind)) and not condition(message):
            pass
        return message

    return wait_until(matching)


def command(link, number, first=0, to=(SYSTEM, CAMERA)):
    link.mav.command_long_send(*to, number, 0, first, 0, 0, 0, 0, 0, 0)


def test_the_station_finds_the_camera_its_stream_and_the_scores(station):
    beat = station.heartbeat
    assert (beat.type, beat.get_srcSystem(), beat.get_srcComponent()) == (30, SYSTEM, CAMERA)
    command(station, mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION)
    assert hear(station, "COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED
    assert hear(station, "CAMERA_INFORMATION").flags == mavlink.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM
    command(station, mavlink.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION)
    video = hear(station, "VIDEO_STREAM_INFORMATION")
    assert (video.type, video.uri) == (mavlink.VIDEO_STREAM_TYPE_RTPUDP, str(station.video_port))
    assert (video.resolution_h, video.resolution_v) == (96, 64)
    for number in (260, 262, 270):  # settings, capture status, stream status
        command(station, mavlink.MAV_CMD_REQUEST_MESSAGE, number)
        assert hear(station, mavlink.mavlink_map[number].msgname).get_srcComponent() == CAMERA
    score = hear(station, "NAMED_VALUE_FLOAT", lambda message: message.name == "low_light")
    assert score.value == pytest.approx(0.9)


def test_the_pilot_switches_bypass_by_command_or_parameter(station):
    monitor = station.pipeline.monitor
    command(station, mavlink.MAV_CMD_USER_1, 1)
    assert hear(station, "COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED
    hear(station, "STATUSTEXT", lambda message: "bypass" in message.text)
    assert monitor.latest.mode == "bypass"
    station.mav.param_request_list_send(SYSTEM, 0)
    assert hear(station, "PARAM_VALUE").param_value == 1
    station.mav.param_set_send(SYSTEM, CAMERA, b"DAME_BYPASS", 0, mavlink.MAV_PARAM_TYPE_REAL32)
    assert hear(station, "PARAM_VALUE").param_value == 0
    wait_until(lambda: monitor.latest.mode == "restored")


def test_noise_and_commands_for_others_change_nothing(station):
    station.write(b"not mavlink")
    for to in ((SYSTEM + 1, CAMERA), (SYSTEM, 1), (SYSTEM, 0)):
        command(station, mavlink.MAV_CMD_USER_1, 1, to)
    command(station, mavlink.MAV_CMD_USER_1, float("nan"))
    command(station, mavlink.MAV_CMD_REQUEST_MESSAGE, float("inf"))
    results = [hear(station, "COMMAND_ACK").result for _ in range(2)]
    assert results == [mavlink.MAV_RESULT_DENIED, mavlink.MAV_RESULT_UNSUPPORTED]
    assert not station.pipeline.monitor.bypass


def test_a_serial_port_carries_the_same(flying):
    pytest.importorskip("serial")
    ours, theirs = os.openpty()
    pipeline = flying(mavlink=f"{os.ttyname(theirs)},921600")
    with os.fdopen(ours, "r+b", buffering=0) as port:
        wait_until(lambda: select.select([port], [], [], 0)[0])
        station = mavlink.MAVLink(port, 255)
        station.command_long_send(1, CAMERA, mavlink.MAV_CMD_USER_1, 0, 1, 0, 0, 0, 0, 0, 0)
        assert wait_until(lambda: pipeline.monitor.bypass)
    os.close(theirs)


def test_a_bad_link_is_named(stream):
    assert "udpout:HOST:PORT" in stream("--demo", "--mavlink", "somewhere").error
