"""numba dispatchers, with a cache that concurrent jobs can share."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

import neurodr
from neurodr.parallel.checksummed import read_checksummed, write_checksummed


def build_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """Compile without the GIL, so that `map_in_threads` spreads calls over the allowed cores."""
    compiled: Any = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # No directory is writable, as in a cluster's container.
        compiled._cache = _SharedCache(function)
    return compiled


class _SharedCache(FunctionCache):
    """numba has no public hook for this, so pyproject.toml bounds its version."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file: Any = _FilePerVariant(
            Path(self.cache_path), self._impl.filename_base, stamp
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load compiled code, which needs numba's runtime but not its slow compiler modules."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A home over its quota costs a compilation, and not the run.
            super().save_overload(sig, data)


@dataclass(frozen=True)
class _FilePerVariant:
    """Cache files named by all that their code depends on.

    numba numbers a function's files in one index, without a lock. Jobs that start together, on
    unlike processors or argument types, can take the same number and load each other's code.
    """

    directory: Path
    name: str
    stamp: Any

    def load(self, key: Any) -> Any:
        content = read_checksummed(self._get_cache_path(key))
        return content and pickle.loads(content)

    def save(self, key: Any, data: Any) -> None:
        write_checksummed(self._get_cache_path(key), dumps(data))

    def _get_cache_path(self, key: Any) -> Path:
        # The stamp covers the kernel's own file; the version covers kernels that it calls.
        variant = repr((key, self.stamp, numba.__version__, neurodr.__version__))
        return (
            self.directory / f"{self.name}.{hashlib.sha256(variant.encode()).hexdigest()[:16]}.nbc"
        )
