"""Progress as log records, so that the library never decides how it is shown."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


def track_progress[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield the items, logging `(label, done, total)` as each arrives."""
    logger.info("%s: %d of %d", label, 0, total)
    for done, item in enumerate(items, start=1):
        logger.info("%s: %d of %d", label, done, total)
        yield item


@contextmanager
def track_step(label: str) -> Iterator[None]:
    """Log the start and the end of the block, as a task of one item named `label`."""
    logger.info("%s: %d of %d", label, 0, 1)
    yield
    logger.info("%s: %d of %d", label, 1, 1)
