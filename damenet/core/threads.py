"""Share small jobs between cores. OpenCV does that for few of its operations on 8-bit planes."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar

import cv2

T = TypeVar("T")

_MOST_THREADS = 3  # more would only wait for the interpreter's lock
_LEAST_JOBS_EACH = 3


def share_out(work: Callable[[T], None], jobs: Sequence[T], threads: int | None = None) -> None:
    """Do every job, in any order, by default on a few of the threads that OpenCV may use.

    An executor would refuse work once the main thread has ended, while a stream may still run.
    """
    waiting, errors = iter(list(jobs)), list[Exception]()

    def serve() -> None:
        try:
            for job in waiting:
                if not errors:
                    work(job)
        except Exception as error:
            errors.append(error)

    count = threads or min(cv2.getNumThreads(), _MOST_THREADS, len(jobs) // _LEAST_JOBS_EACH)
    helpers = [Thread(target=serve, daemon=True) for _ in range(min(count, len(jobs)) - 1)]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
