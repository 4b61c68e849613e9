"""The methods that a recipe can name."""

from typing import TypeVar

from pydantic import ConfigDict

from fastood.data.views import View
from fastood.methods.base import Method
from fastood.system.errors import InputError
from fastood.system.registry import check_name

M = TypeVar("M", bound=type[Method])

METHODS: dict[str, type[Method]] = {}


def register_method(method: M) -> M:
    """A decorator that lets `method.name` name a subclass of `Method`. A name that is taken is refused.

    Args:
        method: The class.

    Returns:
        The same class.

    Example:
        >>> @fastood.register_method
        ... class Plain(fastood.Method):
        ...     name: str = "plain"
    """
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError("Put @fastood.register_method, with no arguments, on a subclass of fastood.Method.")
    kind: type[Method] = method
    if kind.model_fields["name"].is_required():
        raise InputError(f'{method.__name__} has no name. Give it one, as in: name: str = "my_method"')
    name = kind.model_fields["name"].default
    check_name("method", name, method, METHODS.get(name))
    METHODS[name] = method
    return method


class AbsentMethod(Method):
    """A finished run's method, whose code is not loaded: its name and keys as they were recorded."""

    model_config = ConfigDict(extra="allow")

    def views(self) -> dict[View, float]:
        return {}
