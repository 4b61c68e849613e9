"""From YAML files and `key=value` words to one nested dictionary of text.

Values stay text until the schema gives them a type. So `1e-3` is a number where a number belongs, and a
class named `010` or `no` keeps its name.
"""

import os
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, get_origin

import yaml

from fastood.data.settings import DataSettings
from fastood.system.errors import InputError, suggestion
from fastood.system.files import read_text
from fastood.system.settings import NULLS, as_list

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_VALUES = 50_000
MAX_FILES = 32
# Below a dictionary lie the user's own names, which may hold dots.
NAMED_GROUPS = [
    ["data", name]
    for name, field in DataSettings.model_fields.items()
    if get_origin(field.annotation) is dict
]

BACKSLASHES = "in double quotes, a backslash begins an escape. Write a path with forward slashes."
ESCAPED = re.compile("[\0-\x1f\x85\u2028\u2029]")  # What `\t`, `\n`, `\L` and the like stand for.
LIKE_A_PATH = re.compile(r"^[A-Za-z]:\W|\.(beton|ya?ml|py)$")
FOLDER_KEYS = ("output", "root", "init", "extends")
NO_TEXT = re.compile("[\0\ud800-\udfff]")

Tree = dict[str, Any]


def read_recipe(name: str | Path) -> Tree:
    """The settings of a file, or of the shipped recipe of that name, over those that it extends."""
    tree: Tree = {}
    for layer in _layers(_find(name, Path()), opened=[]):
        tree = merge(tree, layer)
    return tree


def apply_overrides(tree: Tree, overrides: Iterable[str]) -> Tree:
    if isinstance(overrides, str):
        overrides = [overrides]
    # These first, since naming another method or network clears its keys.
    first = "method.name", "model.name", "model.factory"
    for override in sorted(overrides, key=lambda each: each.partition("=")[0].strip() not in first):
        key, equals, text = override.partition("=")
        keys = key.strip().split(".")
        if not equals or not all(keys):
            raise InputError(f"{override!r} is not of the form key=value, as in optim.epochs=10.")
        if NO_TEXT.search(override):
            raise InputError(f"{override!r} is not UTF-8 text. Rename that file or folder.")
        if not text.strip():  # Most likely a shell variable that was never set.
            raise InputError(f"{override!r} has no value. For the default, write {key}=null.")
        if keys[:2] in NAMED_GROUPS:
            keys = key.strip().split(".", 2)
        if len(keys) > MAX_DEPTH:
            raise InputError(f"{key!r} is nested deeper than {MAX_DEPTH} levels, the limit.")
        value = _parse(text, f"The value of {key}")
        for part in reversed(keys):
            value = {part: value}
        tree = merge(tree, value)
    return tree


def merge(base: Tree, changes: Tree) -> Tree:
    """Groups merge key by key, and an empty one clears."""
    old, new = (_value(tree, "method", "name") for tree in (base, changes))
    if old and new and old != new:  # One method's beta or alpha would mistune another.
        base = {**base, "method": {}}
    networks = [_value(changes, "model", key) for key in ("name", "factory")]
    is_another = any(each not in (*NULLS, "fast-cnn") for each in networks)
    if is_another and _value(base, "model", "name") == "fast-cnn":
        # No other network has its options, while one of timm's may share its relatives'.
        base = _merge_groups(base, {"model": {"options": {}}})
    return _merge_groups(base, changes)


def _value(tree: Tree, group: str, key: str) -> Any:
    return tree[group].get(key) if isinstance(tree.get(group), dict) else None


def shipped_recipes() -> dict[str, Path]:
    """By name, such as `cifar10/erm`. Files that begin with `_` are parts for recipes to extend."""
    root = Path(str(files("fastood.recipes")))
    return {str(path.relative_to(root).with_suffix("")): path for path in sorted(root.rglob("*.yaml"))}


def _merge_groups(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict) and changes):
        return changes
    return {**base, **{key: _merge_groups(base.get(key), value) for key, value in changes.items()}}


def _find(name: str | Path, folder: Path) -> Path:
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path raises on an unknown user)
    if path.exists() and not path.is_dir():
        return path
    shipped = shipped_recipes()
    key = str(name).removeprefix("recipes/").removesuffix(".yaml")
    if key in shipped:
        return shipped[key]
    hint = suggestion(key, (each for each in shipped if not Path(each).name.startswith("_")))
    if Path(name).suffix or not hint.endswith("?"):
        hint = "Check the path."
    raise InputError(f"There is no recipe file {path}, and no shipped recipe of that name. {hint}")


def _layers(path: Path, opened: list[Path]) -> Iterator[Tree]:
    opened.append(path)
    if len(opened) > MAX_FILES:
        raise InputError(
            f"{opened[0]} extends itself, or more than {MAX_FILES} files, the limit. "
            f"Check `extends` in {path}."
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 10} KiB, the limit. Is it a recipe?")
    tree = _parse(read_text(path), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a recipe. Expected lines of `key: value`, such as `output: runs/a`.")
    for parent in as_list(tree.pop("extends", None)):
        if not isinstance(parent, str):
            raise InputError(f"{path}: `extends` takes a recipe's path, or a list of them.")
        if parent not in NULLS:
            yield from _layers(_find(parent, path.parent), opened)
    if tree:
        yield tree


def _checked_text(node: yaml.ScalarNode, origin: str, key: str = "") -> str:
    text, place = node.value, f"{origin}, line {node.start_mark.line + 1}"
    # A path from the root is not Windows', and may be in a run's own recipe.
    is_path = (key in FOLDER_KEYS or LIKE_A_PATH.search(text)) and not text.startswith("/")
    if NO_TEXT.search(text):
        remedy = f"Remove it; {BACKSLASHES}" if is_path else "Remove it."
        raise InputError(f"{place}: {text!r} holds a NUL or a character that is not Unicode text. {remedy}")
    if node.style == '"' and is_path and ESCAPED.search(text):
        raise InputError(f"{place}: {BACKSLASHES}")
    return text


def _parse(text: str, origin: str) -> Any:
    budget = iter(range(MAX_VALUES))  # Aliases can make a short file stand for billions of values.

    def plain(node: yaml.Node, depth: int, name: str = "") -> Any:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return _checked_text(node, origin, name)
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        group: Tree = {}
        merged: Tree = {}
        for key, value in node.value:
            place = f"{origin}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be plain text.")
            if key.value == "<<" and not key.style:
                for other in as_list(plain(value, depth)):
                    if not isinstance(other, dict):
                        raise InputError(f"{place}: `<<` takes a group, as in `<<: *name`.")
                    merged = other | merged  # As YAML has it, the earlier one wins.
            elif key.value in group:
                raise InputError(f"{place}: {key.value!r} is given twice. Keep one.")
            else:
                group[_checked_text(key, origin)] = plain(value, depth + 1, key.value)
        return merged | group

    try:
        # YAML refuses a tab after a value, which no editor shows.
        root = yaml.compose("\n".join(line.rstrip(" \t") for line in text.split("\n")), yaml.BaseLoader)
        return "" if root is None else plain(root, 0)
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            f"{origin} is past the limit of {MAX_DEPTH} levels of nesting or {MAX_VALUES:,} values."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        unclosed = "quoted scalar" in (error.context or "") and '\\"' in text  # A path's last backslash.
        if unclosed or ("double-quoted" in (error.context or "") and "escape" in (error.problem or "")):
            raise InputError(f"{origin}{line}: {BACKSLASHES}") from None
        raise InputError(
            f"{origin}{line} is not valid YAML: {error.problem}. "
            "Indent with spaces, and put text with special characters in quotes."
        ) from None
    except (OverflowError, ValueError):  # An escape past the last character.
        raise InputError(f"{origin}: {BACKSLASHES}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} holds control characters. Save it as plain UTF-8 text.") from None
