"""A shared value is computed once, and a thread that waits for it leaves its core to the work."""

from threading import Barrier, Event

import pytest

from neurodr.parallel.once import cache_across_threads, compute_once
from neurodr.parallel.threads import limit_threads, map_in_threads


def test_concurrent_callers_share_one_call():
    barrier, calls = Barrier(4, timeout=10), []

    class Owner:
        @property
        @cache_across_threads
        def value(self):
            calls.append(Event().wait(0.05))
            return object()

    def read_value(owner):
        barrier.wait()
        return owner.value

    with limit_threads(4):
        assert len(set(map_in_threads(read_value, [Owner()] * 4))) == len(calls) == 1


def test_exception_is_raised_and_not_cached():
    futures = {}
    with pytest.raises(ZeroDivisionError):
        compute_once(futures, "key", lambda: 1 / 0)
    assert compute_once(futures, "key", lambda: 1) == 1


def test_waiting_thread_lends_its_core_to_a_running_map():
    futures, pair = {}, Barrier(2, timeout=10)

    def process_item(index):
        # The last two items finish only if they run at once.
        return pair.wait() if index >= 18 else Event().wait(0.02)

    def get_shared(_):
        return compute_once(futures, "key", lambda: list(map_in_threads(process_item, range(20))))

    with limit_threads(2):
        first, second = map_in_threads(get_shared, range(2))
    assert first is second and sorted(first[18:]) == [0, 1]
