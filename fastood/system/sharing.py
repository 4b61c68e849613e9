"""Keeps training going beside other work.

OpenMP's threads wait for each other after each operation. By default they spin for milliseconds, and so use
up their turn on a core while the thread that they wait for has none.
"""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SPIN_KEY = "GOMP_SPINCOUNT"
SPINS = 1500  # About 30 microseconds, which bridge most gaps between two operations on a quiet machine.
TURN_NANOSECONDS = 100_000  # The shortest that Linux allows.
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Few C libraries have a function for this call.
KEEP_POLICY = 0x08


@contextmanager
def brief_spinning() -> Iterator[None]:
    """OpenMP reads this as it is loaded, so it counts only if torch is first imported within it."""
    if SPIN_KEY in os.environ or "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    os.environ[SPIN_KEY] = str(SPINS)
    try:
        yield
    finally:
        os.environ.pop(SPIN_KEY, None)


def ask_for_short_turns() -> None:
    """From Linux 6.12 on, a thread with short turns gets a busy core when it wakes, but no larger share.

    It holds for this thread and those that it starts. Where the system refuses, nothing changes.
    """
    if sys.platform == "linux" and (call := SCHED_SETATTR.get(platform.machine())):
        layout, niceness = struct.Struct("IIQiIQQQ"), os.getpriority(os.PRIO_PROCESS, 0)
        attributes = layout.pack(layout.size, 0, KEEP_POLICY, niceness, 0, TURN_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
