"""pydantic's findings as sentences that name the key and the remedy."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from fastood.scores.keys import declared_keys
from fastood.system.errors import suggestion

MOST = 6


def explain(error: ValidationError, schema: type[BaseModel]) -> str:
    sentences: dict[str, str] = {}
    keys = [*_dotted_keys(schema), *(f"eval.{key}" for key in declared_keys())]
    # Unknown keys first: a misspelling is the usual cause of a missing one.
    for finding in sorted(error.errors(), key=lambda finding: finding["type"] != "extra_forbidden"):
        location = [str(part) for part in finding["loc"]]
        if finding["type"] != "extra_forbidden" and location[:1] == ["method"]:
            location = location[:2]  # What follows names a member of a union of types.
        key = ".".join(location)
        sentences.setdefault(key, _sentence(key, finding, keys))
    return "\n".join(list(sentences.values())[:MOST])


def _sentence(key: str, finding: Any, keys: list[str]) -> str:
    kind, given = finding["type"], finding["input"]
    if kind == "extra_forbidden":
        group, _, leaf = key.rpartition(".")
        elsewhere = [each for each in keys if f".{each}".endswith(f".{leaf}") and each != key]
        if key in keys:
            return f"Write {key!r} as nested keys in a file; dotted keys are for the command line."
        if elsewhere:
            return f"Unknown key {key!r}. Did you mean {elsewhere[0]!r}?"
        siblings = (each.rpartition(".")[2] for each in keys if each.rpartition(".")[0] == group)
        return f"Unknown key {key!r}. {suggestion(leaf, siblings)}"
    if kind == "missing" and isinstance(finding["loc"][-1], int):
        return f"{key.rpartition('.')[0]} is {given!r}, but should be two numbers, such as [0.5, 1]."
    if kind == "missing":
        return f"{key} is required. Add it to the recipe, or pass {key}=VALUE."
    if kind == "value_error":
        message = str(finding["ctx"]["error"])
        return message if not key or message.startswith(key) else f"{key}: {message}"
    expected = {
        "model_type": "should be a group of indented keys",
        "dict_type": "should be a group of indented keys",
        "tuple_type": "should be a list, such as [a, b]",
        "path_type": "should be a path",
    }.get(kind, finding["msg"].removeprefix("Input ").partition(", unable")[0])
    if expected.startswith("should"):
        return f"{key} is {repr(given)[:80]}, but {expected}."
    return f"{key}: {expected}."


def _dotted_keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        for group in (field.annotation, *get_args(field.annotation)):
            if isinstance(group, type) and issubclass(group, BaseModel):
                keys += _dotted_keys(group, f"{prefix}{name}.")
    return keys
