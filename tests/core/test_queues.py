from threading import Thread

from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.core.queues import BoundedQueue


@settings(max_examples=40)
@given(st.lists(st.binary(max_size=12)))
def test_a_live_queue_gives_up_only_its_oldest_and_says_which(items):
    queue = BoundedQueue(10, live=True, size=len)
    dropped = [lost for item in items for lost in queue.put(item)]
    kept = queue.take_all(wait=False)
    assert dropped + kept == items
    assert len(kept) == 1 or sum(map(len, kept)) <= 10
    assert not dropped or len(dropped[-1]) + sum(map(len, kept)) > 10


def test_any_other_queue_loses_nothing_and_takes_nothing_once_closed():
    queue = BoundedQueue(2, live=False)
    Thread(target=lambda: [*map(queue.put, range(50)), queue.close(), queue.put(50)]).start()
    assert list(queue) == list(range(50))
