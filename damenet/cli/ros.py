"""Restore the ROS 2 topic `image` onto `image_restored`."""

import argparse
from contextlib import closing

from damenet.cli.stream import add_control_arguments
from damenet.configs.stream import StreamConfig
from damenet.core.settings import validated
from damenet.errors import DamenetError
from damenet.runtime.app.controls import open_for_flight


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS
    add_control_arguments(parser)
    add = parser.add_argument_group("ROS").add_argument
    add("--reliable", action="store_true", help="subscribe as reliable, not as best effort")
    add(
        "--ros-args",
        nargs=argparse.REMAINDER,
        help="all that follows is for ROS, such as -r image:=/camera/image_raw",
    )


def run(arguments: argparse.Namespace) -> int:
    flags = dict(vars(arguments))
    ros_arguments = ["--ros-args", *flags.pop("ros_args", [])]
    reliable = flags.pop("reliable", False)
    config = validated(StreamConfig, flags, "command line")
    try:
        from damenet.runtime.app.ros.node import run_node
    except ImportError as error:
        raise DamenetError(
            f"this needs ROS 2 ({error}): source its setup file, such as /opt/ros/humble/setup.bash"
        ) from error
    with closing(open_for_flight(config)) as restorer:
        run_node(config, restorer, ros_arguments, reliable)
    return 0
