"""An image topic as a live source, and the topic that answers it."""

import array
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from damenet.core.picture import Picture
from damenet.core.queues import BoundedQueue
from damenet.errors import DamenetError
from damenet.runtime.app.ros.images import encode_like, read_frame
from damenet.runtime.capture import NOMINAL_FPS, Capture
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.inputs.live import LOSS_S
from damenet.runtime.restorer import Result

_INFOS_KEPT = 10


class ImageTopics(Source):
    live = True
    fps = float(NOMINAL_FPS)

    def __init__(self, node: Any, reliable: bool) -> None:
        self._unread = "", -math.inf
        """Why the last image could not be read, and when it came."""
        self._newest = BoundedQueue[tuple[int, float, Any]](1, live=True)
        self._numbers = itertools.count()
        self._in_hand: deque[Any] = deque()
        # A reliable publisher suits every subscriber, and a best-effort subscriber every publisher.
        self._publisher = node.create_publisher(Image, "image_restored", QoSProfile(depth=1))
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        quality = QoSProfile(depth=1, reliability=policy)
        self.name = node.create_subscription(Image, "image", self._receive, quality).topic_name
        if self.name == self._publisher.topic_name:
            raise DamenetError(f"{self.name} is both the input and the output: remap one of them")
        # image_transport looks for the calibration beside an image's topic, as that was remapped.
        theirs, ours = (
            f"{topic.rpartition('/')[0]}/camera_info"
            for topic in (self.name, self._publisher.topic_name)
        )
        if theirs != ours:
            calibration = node.create_publisher(CameraInfo, ours, QoSProfile(depth=_INFOS_KEPT))
            quality = QoSProfile(depth=_INFOS_KEPT, reliability=policy)
            node.create_subscription(CameraInfo, theirs, calibration.publish, quality)

    @property
    def problem(self) -> str | None:
        reason, at_s = self._unread
        return reason if time.monotonic() - at_s < LOSS_S else None

    @property
    def loss(self) -> str:
        return "images pass through unread" if self.problem else super().loss

    def __iter__(self) -> Iterator[Capture]:
        for taken, (number, time_s, image) in enumerate(self._newest):
            try:
                frame_bgr = read_frame(image)
            except DamenetError as error:
                self._unread = str(error), time.monotonic()
                self._publisher.publish(image)
                continue
            self._in_hand.append(image)
            yield Capture(Picture(frame_bgr), number, time_s, dropped=number - taken)

    def publish(self, result: Result) -> None:
        """Once for each capture, in order."""
        image = self._in_hand.popleft()
        encoding, pixels = encode_like(image, result.frame)
        answer = Image(header=image.header, height=image.height, width=image.width)
        answer.encoding, answer.step = encoding, pixels[0].size
        answer.data = array.array("B", pixels.tobytes())  # any other type is checked byte by byte
        self._publisher.publish(answer)

    def close(self) -> None:
        self._newest.close()

    def _receive(self, image: Any) -> None:
        # The header's stamp may be simulated time, or another machine's.
        self._newest.put((next(self._numbers), time.time(), image))
