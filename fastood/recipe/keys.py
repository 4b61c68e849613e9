"""Recipes by their dotted keys: their values, their marks, and where two differ."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from fastood.recipe.reading import Tree
from fastood.system.settings import Mark


def marks_of(schema: type[BaseModel], key: str) -> Mark:
    """The marks of a dotted key and of the groups above it."""
    name, _, rest = key.partition(".")
    if (field := schema.model_fields.get(name)) is None:
        return Mark(0)
    found = Mark(sum(each.value for each in field.metadata if isinstance(each, Mark)))
    group = field.annotation
    if isinstance(group, type) and issubclass(group, BaseModel):
        found |= marks_of(group, rest)
    return found


def dotted(settings: BaseModel) -> dict[str, Any]:
    """Every setting, by its dotted key."""
    return flattened(settings.model_dump(mode="json"))


def flattened(tree: Tree) -> dict[str, Any]:
    return {key: group[name] for key, group, name in _leaves(tree)}


def differences(one: BaseModel, other: BaseModel) -> dict[str, tuple[Any, Any]]:
    """The dotted keys at which two recipes differ, with both values."""
    ours, theirs = dotted(one), dotted(other)
    pairs = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def make_movable(tree: Tree, schema: type[BaseModel]) -> Tree:
    """Make the files below an absolute data.root relative to it, so that overriding the root moves them."""
    data = tree.get("data")
    if isinstance(data, dict) and str(root := data.get("root")).startswith("/"):
        for key, group, name in _leaves(tree):
            if Mark.FILE in marks_of(schema, key):
                group[name] = _relative(group[name], f"{root}/")
    return tree


def _relative(path: Any, root: str) -> Any:
    if isinstance(path, list):
        return [_relative(each, root) for each in path]
    return "./" + path.removeprefix(root) if isinstance(path, str) and path.startswith(root) else path


def _leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Tree, str]]:
    """Each value's dotted key, its group, and its name there."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", tree, name
