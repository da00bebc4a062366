"""Run the pipeline between two image topics, with its status as diagnostics."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from threading import Event, Thread
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from damenet.configs.stream import StreamConfig
from damenet.errors import DamenetError
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.app.ros.parameters import offer_parameters
from damenet.runtime.app.ros.topics import ImageTopics
from damenet.runtime.app.signals import on_stop_signals
from damenet.runtime.app.stand_in import AnyRestorer
from damenet.runtime.app.status import RAW_MODES, ModelInUse, Status
from damenet.runtime.app.systemd import ServiceWatchdog
from damenet.runtime.live.outputs.plan import plan_outputs

_POLL_S = 0.1
_LEVELS = {"warning": DiagnosticStatus.WARN, "error": DiagnosticStatus.ERROR}
_REPORTED = (
    *("state", "tier", "wanted_tier", "fallen_back", "fps", "source_fps", "behind"),
    *ModelInUse._fields,
)


def run_node(
    config: StreamConfig, restorer: AnyRestorer, ros_arguments: Sequence[str], reliable: bool
) -> None:
    """Until a signal stops it."""
    with ExitStack() as stack:
        try:
            # Our own handlers stop the pipeline first, so that it never publishes to a dead node.
            rclpy.init(args=list(ros_arguments), signal_handler_options=SignalHandlerOptions.NO)
            stack.callback(rclpy.shutdown)
            node = rclpy.create_node("damenet")
        except RuntimeError as error:
            raise DamenetError(f"ROS cannot start the node: {error}") from error
        stack.callback(node.destroy_node)
        topics = stack.enter_context(closing(ImageTopics(node, reliable)))
        diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        reports = [
            lambda status: diagnostics.publish(_diagnosis(node, status)),
            ServiceWatchdog(topics.name).report,
        ]
        plan = plan_outputs(config, True, None)
        pipeline = Pipeline(
            config, topics, restorer, plan, on_result=topics.publish, on_status=reports
        )
        offer_parameters(node, pipeline.monitor)
        done = Event()
        spinner = Thread(target=_spin, args=(node, done), name="ros", daemon=True)
        spinner.start()
        stack.callback(spinner.join)
        stack.callback(done.set)
        with on_stop_signals(pipeline.stop):
            pipeline.run()


def _spin(node: Any, done: Event) -> None:
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not done.is_set():
        executor.spin_once(_POLL_S)
    executor.shutdown()


def _diagnosis(node: Any, status: Status) -> Any:
    facts, problems = status.as_json(), status.problems
    values = {key: facts[key] for key in _REPORTED}
    if frame := status.current:
        values |= {"latency_ms": round(frame.latency_ms, 1), "dropped": frame.dropped}
        if frame.mode not in RAW_MODES:
            values |= {"active": " ".join(frame.active), "left": " ".join(frame.left)}
            values |= {f"score.{name}": round(score, 2) for name, score in frame.scores.items()}
    report = DiagnosticStatus(
        level=_LEVELS[problems[0].level] if problems else DiagnosticStatus.OK,
        name=f"{node.get_name()}: restoration",
        message="; ".join(map(str, problems)) or status.state,
        hardware_id=status.running.backend or "none",
        values=[KeyValue(key=k, value="" if v is None else str(v)) for k, v in values.items()],
    )
    message = DiagnosticArray(status=[report])
    message.header.stamp = node.get_clock().now().to_msg()
    return message
