"""Share small jobs between cores. OpenCV does that for few of its operations on 8-bit planes."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar

import cv2

T = TypeVar("T")

_MOST_THREADS = 3  # more would only wait for the interpreter's lock
_LEAST_JOBS_EACH = 3


def share_out(work: Callable[[T], None], jobs: Sequence[T]) -> None:
    """Do every job, in any order, on no more threads than OpenCV may use.

    An executor would refuse work once the main thread has ended, while a stream may still run.
    """
    waiting, errors = iter(list(jobs)), []

    def serve() -> None:
        try:
            for job in waiting:
                work(job)
        except Exception as error:
            errors.append(error)

    count = min(cv2.getNumThreads(), _MOST_THREADS, len(jobs) // _LEAST_JOBS_EACH)
    helpers = [Thread(target=serve, daemon=True) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
