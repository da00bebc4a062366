"""Pass items from one thread to another, without letting them pile up."""

from collections import deque
from collections.abc import Callable, Iterator
from threading import Condition
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedQueue(Generic[T]):
    """When `live`, a full queue gives up its oldest items. Otherwise `put` waits for room.

    `capacity` counts items, or their `size`. One item always fits. No item may be None.
    """

    def __init__(self, capacity: int, live: bool, size: Callable[[T], int] = lambda _: 1) -> None:
        self._capacity, self._live, self._size = capacity, live, size
        self._items: deque[T] = deque()
        self._filled = 0
        self._closed = False
        self._changed = Condition()

    def put(self, item: T) -> list[T]:
        """Returns the items that were given up for it. Once closed, it does nothing."""
        size, dropped = self._size(item), []

        def fits() -> bool:
            return not self._items or self._filled + size <= self._capacity

        with self._changed:
            self._changed.wait_for(lambda: self._live or self._closed or fits())
            if not self._closed:
                while not fits():
                    dropped.append(self._pop())
                self._items.append(item)
                self._filled += size
                self._changed.notify_all()
        return dropped

    def take(self) -> T | None:
        """Wait for the oldest item. None once the queue is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            return self._pop() if self._items else None

    def take_all(self, wait: bool = True) -> list[T]:
        """With `wait`, it is empty only once the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed or not wait)
            return [self._pop() for _ in range(len(self._items))]

    def close(self) -> None:
        """Items that are waiting can still be taken."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        while (item := self.take()) is not None:
            yield item

    def __len__(self) -> int:
        return len(self._items)

    def _pop(self) -> T:
        item = self._items.popleft()
        self._filled -= self._size(item)
        self._changed.notify_all()
        return item
