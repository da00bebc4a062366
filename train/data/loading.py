"""Make a stage's samples in worker processes, each from photos of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cv2
from torch.utils.data import DataLoader, Dataset

from damenet.errors import DamenetError

Key = TypeVar("Key")
Item = TypeVar("Item")

_MOST_WORKERS = 8
_ITEMS_AHEAD = 4


def own_cores() -> int:
    """This process's share of the machine's cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def worker_count(asked: int | None) -> int:
    return min(max(own_cores() // 2, 1), _MOST_WORKERS) if asked is None else asked


def in_workers(
    make: Callable[[Key], Item], keys: Sequence[Key], workers: int, pinned: bool = False
) -> Iterator[Item]:
    """`map(make, keys)`. The workers take the keys in turn."""
    loader = DataLoader(
        _Made(make, keys),
        batch_size=None,
        num_workers=workers,
        collate_fn=_as_it_is,
        pin_memory=pinned,
        worker_init_fn=_one_thread,
        prefetch_factor=_ITEMS_AHEAD if workers else None,
    )
    try:
        yield from loader
    except DamenetError as error:  # a worker's error arrives with its traceback as the message
        raise DamenetError(str(error).rpartition("DamenetError: ")[2].strip()) from error


class _Made(Dataset[Any]):
    def __init__(self, make: Callable[[Key], Any], keys: Sequence[Key]) -> None:
        self.make, self.keys = make, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        return self.make(self.keys[index])


def _as_it_is(item: Any) -> Any:
    return item


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
