import json
import os
import select
import socket
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.runtime.app.status import Problem
from damenet.runtime.live.outputs.outputs import OutputState
from tests.runtime.rig import ROOT, free_port, wait_until

mavutil = pytest.importorskip("pymavlink.mavutil")
mavlink = pytest.importorskip("pymavlink.dialects.v20.common")

SYSTEM, CAMERA = 7, 100


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    monkeypatch.setenv("MAVLINK20", "1")
    monkeypatch.setattr("damenet.runtime.app.mavlink.camera._REPORT_S", 0.1)


@pytest.fixture
def station(flying):
    """A ground station that has heard the camera, with the pipeline behind it."""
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
    hear(station, "PARAM_VALUE", lambda m: (m.param_id, m.param_value) == ("DAME_BYPASS", 0))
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


def put(link, name, value):
    link.mav.param_set_send(SYSTEM, CAMERA, name.encode(), value, mavlink.MAV_PARAM_TYPE_REAL32)
    return hear(link, "PARAM_VALUE", lambda message: message.param_id == name).param_value


def told(link, words):
    """The text that holds `words`, with its chunks joined."""
    texts = {}

    def completes(message):
        texts[message.id] = (texts.get(message.id, "") if message.chunk_seq else "") + message.text
        return words in texts[message.id]

    return texts[hear(link, "STATUSTEXT", completes).id]


def beat(link, system=255, component=190, kind=6):
    mavlink.MAVLink(link, system, component).heartbeat_send(kind, 8, 0, 0, 4)


def test_every_control_is_a_parameter(station):
    monitor = station.pipeline.monitor
    station.mav.param_request_list_send(SYSTEM, CAMERA)
    listed = [hear(station, "PARAM_VALUE") for _ in range(28)]
    assert [(m.param_index, m.param_count) for m in listed] == [(n, 28) for n in range(28)]
    values = {"TIER": 1, "STRENGTH": 0.3, "MIN_FPS": 0, "SNOW": 0, "OVER_EXPOS": 2}
    values |= {"PROT2_X": 4, "PROT2_W": 30, "PROT2_Y": 2, "PROT2_H": 10}
    for name, value in values.items():
        assert put(station, f"DAME_{name}", value) == pytest.approx(value)
    controls = monitor.controls
    assert (controls["tier"], controls["strength"], controls["min_fps"]) == ("tone", 0.3, 0)
    assert (controls["factor"]["snow"], controls["factor"]["over_exposure"]) == ("off", "on")
    assert controls["protect"] == [[4, 2, 30, 10]]
    hear(station, "NAMED_VALUE_FLOAT", lambda m: (m.name, m.value) == ("tier", 1))
    monitor.change({"factor": {"haze": "off"}}, "the preview")
    assert hear(station, "PARAM_VALUE", lambda m: m.param_id == "DAME_HAZE").param_value == 0


def test_a_bad_value_is_refused_in_words_and_the_video_goes_on(station):
    monitor = station.pipeline.monitor
    before = monitor.controls
    for name, bad, kept in [
        ("DAME_STRENGTH", float("nan"), 1),
        ("DAME_STRENGTH", 7, 1),
        ("DAME_SNOW", 0.5, 1),
        ("DAME_TIER", 2, 0),
        ("DAME_PROT1_W", float("inf"), 0),
    ]:
        assert put(station, name, bad) == kept
    station.mav.param_set_send(SYSTEM, CAMERA, b"DAME_TIER", 9, mavlink.MAV_PARAM_TYPE_REAL32)
    told(station, "refused: DAME_TIER takes a whole number from 0 to 3")
    assert monitor.controls == before
    index = monitor.latest.index
    wait_until(lambda: monitor.latest.index > index)


def test_the_shipped_actions_do_what_they_say(station):
    seen = []
    for action in json.loads((ROOT / "deploy/qgc-actions.json").read_text())["actions"]:
        values = action["param1"], action.get("param2", 0), 0, 0, 0, 0, 0
        station.mav.command_long_send(SYSTEM, action["compId"], action["mavCmd"], 0, *values)
        assert hear(station, "COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED
        controls = station.pipeline.monitor.controls
        seen.append((controls["bypass"], controls["factor"]["snow"]))
    assert seen == [(True, "auto"), (False, "auto"), (False, "off"), (False, "auto")]


def test_a_station_that_comes_back_is_told_what_is_wrong(flying):
    address = f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    monitor = flying(mavlink=f"udpout:{address}").monitor
    reason = "a reason that is a good deal too long for one message of fifty bytes"
    with closing(mavutil.mavlink_connection(f"udpin:{address}", dialect="common")) as link:
        monitor.report("test", Problem("trouble", reason))
        told(link, "trouble")
    with closing(mavutil.mavlink_connection(f"udpin:{address}", dialect="common")) as link:
        hear(link, "HEARTBEAT")
        beat(link)
        told(link, reason)
        monitor.report("test", None)
        told(link, "over now: trouble")


def test_a_camera_with_our_id_is_warned_of_and_left_its_shutter(station, caplog):
    monitor = station.pipeline.monitor
    station.write(station.heartbeat.get_msgbuf())  # an echo is no other camera
    command(station, mavlink.MAV_CMD_IMAGE_START_CAPTURE)
    assert hear(station, "COMMAND_ACK").result == mavlink.MAV_RESULT_UNSUPPORTED
    assert "--mavlink-component" not in caplog.text
    beat(station, SYSTEM, CAMERA, mavlink.MAV_TYPE_CAMERA + 1)
    command(station, mavlink.MAV_CMD_IMAGE_START_CAPTURE)
    command(station, mavlink.MAV_CMD_USER_1, 0)
    assert hear(station, "COMMAND_ACK").command == mavlink.MAV_CMD_USER_1
    assert "--mavlink-component" in caplog.text
    wait_until(lambda: "another camera has our ID" in monitor.status().line)


def test_a_station_that_connects_gets_the_parameters_and_the_model_unasked(station, monkeypatch):
    monkeypatch.setattr("damenet.runtime.app.mavlink.camera._ANNOUNCE_AGAIN_S", 0)
    beat(station)
    assert [hear(station, "PARAM_VALUE").param_index for _ in range(28)] == list(range(28))
    assert told(station, "model ").endswith("on CPU, in fp32")
    assert hear(station, "PARAM_VALUE").param_index == 0


def test_what_is_left_in_the_picture_is_told(station, backend):
    station.pipeline.monitor.change({"factor": {"snow": "off"}}, "a test")
    backend.scores = {"snow": 0.9}
    told(station, "snow not removed")
    assert hear(station, "NAMED_VALUE_FLOAT", lambda message: message.name == "left").value == 2


@pytest.mark.parametrize(("component", "streams", "kind"), [(100, False, 30), (191, True, 18)])
def test_no_camera_is_offered_that_would_hide_the_record_button(flying, component, streams, kind):
    address, video = (f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}" for _ in range(2))
    with closing(mavutil.mavlink_connection(f"udpin:{address}", dialect="common")) as link:
        output = [f"rtp://{video}"] * streams
        flying(mavlink=f"udpout:{address}", mavlink_component=component, output=output)
        assert hear(link, "HEARTBEAT").type == kind
        command(link, mavlink.MAV_CMD_REQUEST_CAMERA_INFORMATION, to=(1, component))
        assert hear(link, "COMMAND_ACK").result == mavlink.MAV_RESULT_UNSUPPORTED


def test_the_component_can_be_chosen(flying):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(60)
        flying(mavlink=f"udpout:127.0.0.1:{listener.getsockname()[1]}", mavlink_component=103)
        assert mavlink.MAVLink(None).decode(bytearray(listener.recv(300))).get_srcComponent() == 103


def packed(number):
    sender = mavlink.MAVLink(None, 255, 190)
    return sender.command_long_encode(SYSTEM, CAMERA, number, 0, 1, 0, 0, 0, 0, 0, 0).pack(sender)


def test_the_command_after_a_truncated_datagram_is_obeyed(station):
    sender = mavlink.MAVLink(None, 255, 190)
    station.write(sender.encapsulated_data_encode(0, [1] * 253).pack(sender)[:20])
    station.write(packed(mavlink.MAV_CMD_USER_1))
    assert hear(station, "COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.binary(max_size=12), min_size=3, max_size=3), st.integers(1, 43))
def test_no_noise_or_split_loses_a_whole_message(noise, cut):
    from damenet.runtime.app.mavlink.framing import Framer

    framer, split = Framer(), packed(9)
    reads = [noise[0], packed(1), packed(8)[:cut], packed(2) + packed(3), noise[1] + noise[2]]
    reads += [packed(4), split[:cut], split[cut:]]
    messages = [message for data in reads for message in framer.feed(data)]
    assert [m.command for m in messages if m.get_type() == "COMMAND_LONG"] == [1, 2, 3, 4, 9]


def test_each_link_is_reported_by_itself(station):
    links = [OutputState(name, "link", "unreachable", "refused", None, 0) for name in "ab"]
    monitor = station.pipeline.monitor
    monitor.watch_outputs(lambda: links[:1])
    told(station, "a: refused")
    monitor.watch_outputs(lambda: links)
    told(station, "b: refused")
    monitor.watch_outputs(lambda: links[1:])
    told(station, "over now: video link is down (a)")


def test_no_strength_is_not_called_restoration(station):
    put(station, "DAME_STRENGTH", 0)
    assert told(station, "strength 0") == "damenet: strength 0, raw picture"
