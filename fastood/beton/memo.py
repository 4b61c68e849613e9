"""What it takes a whole read of a large file to learn, kept in the user's cache folder."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fastood.system.errors import InputError
from fastood.system.files import write_bytes

# A smaller file is read at once, and could change within one tick of the file system's clock.
LEAST_BYTES = 8 << 20


def remembered(file: os.stat_result, question: str, answer: Callable[[], str]) -> str:
    """Any write moves a file's ctime, and no program can set that back."""
    if file.st_size < LEAST_BYTES:
        return answer()
    identity = file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns, question
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    path = cache / "fastood" / hashlib.sha256(repr(identity).encode()).hexdigest()
    with suppress(OSError):
        return path.read_text()
    found = answer()
    with suppress(OSError, InputError):  # Without a cache, the file is read each time.
        write_bytes(path, found.encode())
    return found
