"""The kinds of fault that a user can act on, and what to say of each."""

import errno
import re
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

from fastood.system.errors import InputError, TrainingError

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# As torch's allocators and the libraries below them word it.
NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|cannot allocate memory|bad_alloc|_ALLOC_FAILED", re.I
)
LESS_MEMORY = (
    "Memory ran out. Lower optim.batch_size (optim.accumulate makes up for it) or eval.batch_size, set "
    "data.source=streamed, or use smaller images. For `fastood convert`, set LOKY_MAX_CPU_COUNT=1."
)


class Fault(NamedTuple):
    message: str
    status: int  # 2 for a fault in the input, and otherwise 1.


def explained(error: BaseException) -> Fault | None:
    """None for what is most likely a bug, whose traceback should be seen."""
    number = error.errno if isinstance(error, OSError) else None
    if is_out_of_memory(error):
        return Fault(LESS_MEMORY, 1)
    if isinstance(error, InputError | TrainingError):
        return Fault(str(error), 2 if isinstance(error, InputError) else 1)
    if isinstance(error, BrokenExecutor):
        return Fault(
            "A worker process was killed, perhaps for want of memory. Nothing was lost: run this again, "
            "with a smaller --size or with LOKY_MAX_CPU_COUNT=2 for fewer workers.",
            1,
        )
    if isinstance(error, UnicodeEncodeError):
        return Fault(f"{error.object[:200]} is not UTF-8 text. Rename that file or folder.", 2)
    if isinstance(error, OSError) and number in FULL_DISK:
        return Fault(f"No room to write {error.filename or 'a file'}. Free some space and run this again.", 1)
    if isinstance(error, OSError) and error.filename is not None:
        return Fault(f"{error.filename}: {error.strerror}. Check the path and its permissions.", 2)
    return None


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, InputError):  # As when a network's first trial fails.
        return error.__cause__ is not None and is_out_of_memory(error.__cause__)
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError) and bool(NO_MEMORY.search(str(error)))
    )
