"""The errors that reach a user as a message, and the wording that they share."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

WORD = re.compile(r"[^\W_]+")
LEAST_LIKENESS = 0.65  # One wrong letter in three passes.
MOST_CHOICES = 24


class InputError(ValueError):
    """A fault in the user's files or settings. The message names it and gives the remedy."""


class Held(InputError):
    """Another process has the file or the folder."""


class TrainingError(RuntimeError):
    """Training cannot go on, though the input was well formed."""


def misfit(error: RuntimeError) -> str:
    """What `load_state_dict` found, in short and without its heading."""
    return str(error).partition("\n")[2].strip()[:200]


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".") + "."


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """The closest choice that is likely to be meant, as a question, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    # One of several that end in the typed word would be a guess.
    holding = [choice for folded, choice in by_folded.items() if folded.endswith(typed.casefold())]
    if typed.casefold() not in by_folded and 1 < len(holding) <= MOST_CHOICES and len(typed) > 3:
        return f"Did you mean one of {listing(holding, most=MOST_CHOICES)}?"
    for close in get_close_matches(typed.casefold(), by_folded):
        if _is_likely(typed.casefold(), close):
            return f"Did you mean {by_folded[close]!r}?"
    return f"Choose from {listing(by_folded.values(), most=MOST_CHOICES)}."


def _is_likely(typed: str, choice: str) -> bool:
    """The words that differ must be alike too: layer_decay is no slip for ema_decay."""
    typed_words, choice_words = WORD.findall(typed), WORD.findall(choice)
    ours = "".join(word for word in typed_words if word not in choice_words)
    theirs = "".join(word for word in choice_words if word not in typed_words)
    if theirs.startswith(ours) or sorted(ours) == sorted(theirs):
        return True
    if not theirs:  # A word too many, as in num_epochs.
        ours, theirs = typed, choice
    return SequenceMatcher(None, ours, theirs).ratio() >= LEAST_LIKENESS
