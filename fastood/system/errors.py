"""The errors that reach a user as a message, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A fault in the user's files or settings. The message names it and gives the remedy."""


class Held(InputError):
    """Another process has the file or the folder."""


class TrainingError(RuntimeError):
    """Training cannot go on, though the input was well formed."""


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """The closest choice as a question, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(typed.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {listing(by_folded.values(), most=16)}."
