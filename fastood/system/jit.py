"""numba's decorator, with a cache on disk where one can be written."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached_jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_later(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            # No folder is writable, as in a read-only container. Each process then compiles.
            return njit(**options)(function)

    return compile_later
