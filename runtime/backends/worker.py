"""One thread that runs jobs in order."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Unlike a ThreadPoolExecutor's thread, this one cannot keep the process alive by hanging."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self, timeout_s: float) -> None:
        """End the thread after the jobs already submitted, waiting no longer than this for it."""
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:  # a finaliser may run on any thread
            self._thread.join(timeout_s)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """A call of its own, so that no job's arrays stay referenced while the thread waits."""
        item = self._jobs.get()
        if item is None:
            return False
        job, future = item
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
        return True
