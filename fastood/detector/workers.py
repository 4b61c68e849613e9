"""The threads in which a detector computes on the CPU.

OpenMP gives each thread that computes a team of helpers, and a count of them. A fork keeps the record of a
team but not its threads, so a thread that computed before the fork waits for ever after it. Work in threads
of our own therefore survives any fork, and can follow a CPU quota while the caller's count stays as it is.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from fastood.system.host import own_cores

T = TypeVar("T")

_counting = threading.RLock()  # Held while torch's count for new threads may not be the host's.
_this_thread = threading.local()


def computed(work: Callable[[], T], device: torch.device) -> T:
    """With the caller's number of torch threads, and all callers together within this process's cores."""
    if device.type != "cpu" or getattr(_this_thread, "is_worker", False):
        return work()
    cores = own_cores()
    with _counting:
        threads = min(torch.get_num_threads(), cores)
        workers = _workers(cores // threads, threads)
    return workers.submit(work).result()


@contextmanager
def without_helpers() -> Iterator[None]:
    """For work that stays in the caller's thread. It neither starts a team nor waits for one."""
    before = _set_own_threads(1)
    try:
        yield
    finally:
        _set_own_threads(before)


@cache
def _workers(count: int, threads: int) -> ThreadPoolExecutor:
    def start() -> None:
        _this_thread.is_worker = True
        _set_own_threads(threads)

    return ThreadPoolExecutor(count, "fastood", start)


def _set_own_threads(count: int) -> int:
    """Returns the count before. torch also sets that of threads yet to start, so another puts that back."""
    with _counting:
        if (before := torch.get_num_threads()) != count:
            with ThreadPoolExecutor(1) as new_thread:
                default = new_thread.submit(torch.get_num_threads).result()
                torch.set_num_threads(count)
                new_thread.submit(torch.set_num_threads, default).result()
    return before


def _start_afresh() -> None:
    global _counting
    _counting = threading.RLock()
    _workers.cache_clear()


os.register_at_fork(after_in_child=_start_afresh)
