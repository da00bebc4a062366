"""Against real rclpy. DAMENET_ROS_PYTHON names a Python that has it, of this one's version."""

import json
import os
import socket
import subprocess
import sysconfig
import threading

import pytest

from tests.runtime.rig import ROOT, free_port, wait_until

PYTHON = os.environ.get("DAMENET_ROS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs DAMENET_ROS_PYTHON: see .ci/run")

LOCATOR = "<locator><udpv4><address>127.0.0.1</address><port>{}</port></udpv4></locator>"
# No multicast and no shared memory: each node knows the other's port on loopback, and no more.
PROFILE = """<?xml version="1.0"?>
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors><transport_descriptor>
    <transport_id>loopback</transport_id><type>UDPv4</type>
    <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
  </transport_descriptor></transport_descriptors>
  <participant profile_name="test" is_default_profile="true"><rtps>
    <useBuiltinTransports>false</useBuiltinTransports>
    <userTransports><transport_id>loopback</transport_id></userTransports>
    <defaultUnicastLocatorList>{data}</defaultUnicastLocatorList>
    <builtin>
      <metatrafficUnicastLocatorList>{own}</metatrafficUnicastLocatorList>
      <initialPeersList>{other}</initialPeersList>
    </builtin>
  </rtps></participant>
</profiles>"""


@pytest.fixture
def start(tmp_path):
    ports = {name: free_port(socket.SOCK_DGRAM) for name in ("launch", "peer")}
    processes = []

    def run(name, *arguments):
        (other,) = ports.keys() - {name}
        where = {"own": ports[name], "other": ports[other], "data": free_port(socket.SOCK_DGRAM)}
        profile = tmp_path / f"{name}.xml"
        profile.write_text(PROFILE.format(**{k: LOCATOR.format(v) for k, v in where.items()}))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("platlib")]),
            "ROS_HOME": str(tmp_path),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # that is, as the profile says
            "FASTDDS_DEFAULT_PROFILES_FILE": str(profile),
            "FASTRTPS_DEFAULT_PROFILES_FILE": str(profile),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        pipes["stderr"] = subprocess.PIPE if name == "launch" else None
        command = [PYTHON, "-m", f"tests.runtime.app.ros.{name}", *arguments]
        processes.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return processes[-1]

    # So that a read which is never answered fails, and does not hang.
    deadline = threading.Timer(240, lambda: [process.kill() for process in processes])
    deadline.start()
    yield run
    deadline.cancel()
    for process in processes:
        process.kill()
        process.communicate()


def ask(peer, **order):
    print(json.dumps(order), file=peer.stdin, flush=True)
    return json.loads(peer.stdout.readline())


def hear(peer, topic, **wanted):
    return wait_until(lambda: (last := ask(peer)[topic]) | wanted == last and last)


def test_a_flight_between_two_topics(start):
    ros_arguments = "--ros-args", "-r", "image:=/camera/image_raw", "-p", "protect:=0,0,16,64"
    node = start("launch", "--tier", "tone", *ros_arguments)
    peer = start("peer")

    image = hear(peer, "image", encoding="rgb8", same=False)
    assert image["header"][0] == f"lens {image['header'][1]}"
    assert image["colour"] == pytest.approx([150, 100, 50], abs=2)
    assert image["left_is_same"]
    hear(peer, "status", level=0, state="restored", tier="tone", active="low_light", left="")
    hear(peer, "info", width=96)

    refusal = ask(peer, set=["strength", 7])
    assert not refusal["successful"] and "strength" in refusal["reason"]
    assert ask(peer, set=["factor.low_light", "off"])["successful"]
    hear(peer, "image", same=True)
    assert ask(peer, set=["factor.low_light", "auto"])["successful"]

    ask(peer, encoding="mono16")
    hear(peer, "image", encoding="mono16", same=True)
    message = hear(peer, "status", state="lost")["message"]
    assert message.startswith("images pass through unread: the encoding 'mono16' is not one of")

    peer.kill()
    peer.wait()
    log = iter(node.stderr.readline, "")
    assert any("factor set to low_light=auto" in line for line in log)
    assert any("no signal from the camera" in line for line in log)
    peer = start("peer")
    hear(peer, "image", encoding="rgb8", same=False)
    hear(peer, "status", level=0)

    node.terminate()
    assert "factors: low_light" in node.stderr.read()
    assert node.wait(60) == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["-p", "strength:=3"], "strength"), (["-r", "image:=image_restored"], "both the input")],
)
def test_a_mistake_ends_in_one_line(start, arguments, words):
    node = start("launch", "--ros-args", *arguments)
    last = node.stderr.read().splitlines()[-1]
    assert last.startswith("error: ") and words in last
    assert node.wait(60) == 1
