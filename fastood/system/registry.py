"""The rules that the registries of methods and of scores share."""

import re
from typing import Any

from fastood.system.errors import InputError

# A name becomes a word of a recipe, a column of a table and part of a folder's name.
NAME = re.compile(r"\w[\w-]*")


def check_name(kind: str, name: object, new: Any, old: Any | None) -> None:
    """`old` is the class or function that has the name so far. Running its definition again is no clash."""
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise InputError(f"A {kind} cannot be named {name!r}. Use letters, digits, _ and -.")
    if old is not None and origin(old) != origin(new):
        raise InputError(f"The {kind} {name!r} is already {origin(old)}. Give {origin(new)} another name.")


def origin(definition: Any) -> str:
    return f"{definition.__module__}.{getattr(definition, '__qualname__', type(definition).__name__)}"


def is_built_in(definition: Any) -> bool:
    return origin(definition).startswith("fastood.")
