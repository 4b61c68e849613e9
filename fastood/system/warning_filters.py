"""Silencing a library's warnings for a moment, in a program that has threads and filters of its own."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast


@contextmanager
def ignoring_warnings(message: str = "", module: str = "") -> Iterator[None]:
    """Both are patterns, as in `warnings.filterwarnings`.

    It adds one filter and takes that one away. `catch_warnings` puts back the whole list that it found, and
    so keeps for good what another thread had added for a moment.
    """
    filters = cast(list, warnings.filters)
    ours = ("ignore", re.compile(message, re.I), Warning, re.compile(module), 0)
    filters.insert(0, ours)
    try:
        yield
    finally:
        with suppress(ValueError):  # The program has reset its filters meanwhile.
            filters.remove(ours)
