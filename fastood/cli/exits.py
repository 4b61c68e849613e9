"""Faults that a user can act on end as a short message, not a traceback."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from fastood.system.errors import InputError, TrainingError

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _exit(str(error), 2)
    except TrainingError as error:
        _exit(str(error), 1)
    except OSError as error:
        if error.errno in FULL_DISK:
            _exit(f"No room to write {error.filename or 'a file'}. Free some space and run this again.", 1)
        if error.filename is None:
            raise
        _exit(f"{error.filename}: {error.strerror}. Check the path and its permissions.", 2)


def _exit(message: str, status: int) -> NoReturn:
    from fastood.system.terminal import printable

    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
