"""Values that several threads need, and that only the first of them computes."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import wraps
from typing import Any

from neurodr.parallel.threads import wait_for_result

type Futures = dict[Hashable, Future[Any]]


def compute_once[T](futures: Futures, key: Hashable, compute: Callable[[], T]) -> T:
    """Return `compute()`, cached in `futures` under `key`. An exception is not cached."""
    created: Future[T] = Future()
    future = futures.setdefault(key, created)
    if future is created:
        try:
            future.set_result(compute())
        except BaseException as error:  # The threads that wait raise it too.
            del futures[key]
            future.set_exception(error)
    return wait_for_result(future)


def cache_across_threads[S, T](method: Callable[[S], T]) -> Callable[[S], T]:
    """Cache a property's getter. Unlike `cached_property`, concurrent callers share one call."""

    @wraps(method)
    def get_value(instance: S) -> T:
        futures = vars(instance).setdefault("_futures", {})
        return compute_once(futures, method, lambda: method(instance))

    return get_value
