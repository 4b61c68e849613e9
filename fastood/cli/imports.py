"""Loads a command's libraries without the garbage collector, which would take a fifth of a short run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from fastood.system.linux import is_own_process


@contextmanager
def importing() -> Iterator[None]:
    """What is made within this lives as long as the process, so no later collection looks at it either."""
    if not is_own_process():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
