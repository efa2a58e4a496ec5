"""Array aliases for annotations, whose shapes are given in docstrings, and batching."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def make_batch_slices(length: int, batch_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `batch_size` indices."""
    return [slice(start, min(start + batch_size, length)) for start in range(0, length, batch_size)]
