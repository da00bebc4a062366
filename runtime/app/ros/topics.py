"""An image topic as a live source, and the topic that answers it."""

import array
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from damenet.errors import DamenetError
from damenet.runtime.app.handoff import Handoff
from damenet.runtime.app.ros.images import encode_like, read_frame
from damenet.runtime.app.status import Problem
from damenet.runtime.capture import NOMINAL_FPS, Capture
from damenet.runtime.restorer import Result
from damenet.runtime.sources import Source


class ImageTopics(Source):
    live = True
    fps = float(NOMINAL_FPS)

    def __init__(self, node: Any, reliable: bool) -> None:
        self.on_problem: Callable[[Problem | None], None] = lambda _: None
        self._newest: Handoff[tuple[int, float, Any]] = Handoff(live=True)
        self._numbers = itertools.count()
        self._in_hand: deque[Any] = deque()
        # A reliable publisher suits every subscriber, and a best-effort subscriber every publisher.
        self._publisher = node.create_publisher(Image, "image_restored", QoSProfile(depth=1))
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        quality = QoSProfile(depth=1, reliability=policy)
        self.name = node.create_subscription(Image, "image", self._receive, quality).topic_name
        if self.name == self._publisher.topic_name:
            raise DamenetError(f"{self.name} is both the input and the output: remap one of them")

    def __iter__(self) -> Iterator[Capture]:
        for taken, (number, time_s, image) in enumerate(self._newest):
            try:
                frame_bgr = read_frame(image)
            except DamenetError as error:
                self.on_problem(Problem("images pass through unread", str(error)))
                self._publisher.publish(image)
                continue
            self.on_problem(None)
            self._in_hand.append(image)
            yield Capture(frame_bgr, number, time_s, dropped=number - taken)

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
