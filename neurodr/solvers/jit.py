"""numba kernels. numba is slow to import, so that is deferred until a kernel is first called."""

from collections.abc import Callable
from threading import Lock
from typing import Any


class Kernel:
    """A function that numba compiles with `options`. Other kernels may call it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._dispatcher: Any = None
        self._lock = Lock()

    @property
    def dispatcher(self) -> Any:
        with self._lock:
            if self._dispatcher is None:
                from neurodr.solvers.jit_cache import build_dispatcher

                self._dispatcher = build_dispatcher(self._function, **self._options)
            return self._dispatcher

    @property
    def _numba_type_(self) -> Any:
        """numba's protocol for typing a global, such as a kernel that another one calls."""
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.dispatcher(*arguments, **keywords)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Kernel:
    """Compile `function` on first use, and cache it. It runs without the GIL."""
    return Kernel(function, options)
