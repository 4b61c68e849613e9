"""The one boundary at which faults end as a short message, and not a traceback."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastood.system.faults import explained


@contextmanager
def short_errors() -> Iterator[None]:
    usual_hook = threading.excepthook

    def in_a_thread(failure: threading.ExceptHookArgs) -> None:
        # Whoever waits for that thread, as for TensorBoard's, meets the fault again and reports it.
        if not (failure.exc_value and explained(failure.exc_value)):
            usual_hook(failure)

    threading.excepthook = in_a_thread
    try:
        with _unwinding_on_signals():
            yield
    except Exception as error:
        if not (fault := explained(error)):
            raise
        from fastood.system.terminal import printable

        print("Error:", "\n".join(map(printable, fault.message.split("\n"))), file=sys.stderr)
        sys.exit(fault.status)
    finally:
        threading.excepthook = usual_hook


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end the process at once, and would leave half-written files behind."""
    on_main = threading.current_thread() is threading.main_thread()  # No other may set a handler.
    fatal = [
        each
        for each in (signal.SIGTERM, signal.SIGHUP)
        if on_main and signal.getsignal(each) == signal.SIG_DFL
    ]
    for each in fatal:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
