"""Pass items from one thread to another, one at a time."""

from collections.abc import Iterator
from threading import Condition
from typing import Generic, TypeVar

T = TypeVar("T")


class Handoff(Generic[T]):
    """When live, a new item replaces one that was not taken. Otherwise `put` waits its turn."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._items: list[T] = []
        self._closed = False
        self._changed = Condition()

    def put(self, item: T) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._live or not self._items or self._closed)
            if not self._closed:
                self._items = [item]
                self._changed.notify_all()

    def close(self) -> None:
        """An item that is waiting can still be taken."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._closed)
                if not self._items:
                    return
                item = self._items.pop()
                self._changed.notify_all()
            yield item
