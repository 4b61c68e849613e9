"""Checks of the arguments that a Python caller gives."""

from numbers import Integral

from fastood.system.errors import InputError


def whole_number(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """`value` as a Python integer, if it is one of any kind within those limits."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    limits = f"of {least} or more" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} is {value!r:.80}, but should be a whole number {limits}.")
