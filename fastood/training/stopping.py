"""Reasons to stop, put off until the step is done and saved: SIGTERM, Ctrl-C and a deadline."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import NoReturn

STOPPING = (signal.SIGINT, signal.SIGTERM)
OUT_OF_TIME = 1  # Below the signals' numbers, so that ranks which take the largest reason take a signal.


class OutOfTime(Exception):
    """Training has saved, and stopped at the deadline."""


class StopRequest:
    def __init__(self, deadline: float | None = None) -> None:
        """`deadline` is a reading of `monotonic`."""
        self._deadline, self._signal = deadline, 0

    @property
    def reason(self) -> int:
        """A signal's number, OUT_OF_TIME, or 0 to go on."""
        expired = self._deadline is not None and monotonic() >= self._deadline
        return self._signal or (OUT_OF_TIME if expired else 0)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()  # No other may set a handler.
        previous = {each: signal.signal(each, self._remember) for each in STOPPING if on_main}
        try:
            yield
        finally:
            for each, handler in previous.items():
                signal.signal(each, handler)

    def _remember(self, number: int, _: FrameType | None) -> None:
        # A repeat changes nothing: a launcher forwards the Ctrl-C that the terminal has already sent.
        self._signal = self._signal or number


def stop_for(reason: int) -> NoReturn:
    if reason == OUT_OF_TIME:
        raise OutOfTime
    if reason == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + reason)
