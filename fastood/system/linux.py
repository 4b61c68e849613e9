"""All that is Linux's alone. Elsewhere there is no limit to find, and no heap to tune."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # From malloc.h.

_process_is_ours = ContextVar("process_is_ours", default=False)


def memory_limits() -> list[int]:
    """A container's or a Slurm job's, in bytes. The system's own figure knows nothing of them."""
    if not OWN_CGROUPS.exists():
        return []
    limits = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                file = CGROUPS / controllers / folder / name
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits


@contextmanager
def own_process() -> Iterator[None]:
    """For a program's entry point: fastood is no guest here, so it may change what it cannot put back."""
    token = _process_is_ours.set(True)
    try:
        yield
    finally:
        _process_is_ours.reset(token)


def is_own_process() -> bool:
    return _process_is_ours.get()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Only within `own_process`: glibc cannot say what its settings were, nor go back to tuning itself."""
    if not is_own_process() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # glibc's default, and the thresholds at which its own tuning settles.
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
