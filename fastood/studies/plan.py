"""Recipes x values x seeds: a recipe and a folder for each run of a sweep."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from math import prod
from pathlib import Path
from urllib.parse import quote

import yaml

from fastood.recipe import Recipe
from fastood.system.errors import InputError

MAX_RUNS = 10_000
MAX_NAME = 80


def parse_seeds(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isascii() and word.isdigit() and len(word) <= 10 for word in words):
        raise InputError(f"--seeds is {text!r}. Give whole numbers with commas between, such as 0,1,2.")
    return list(dict.fromkeys(map(int, words)))


def plan_sweep(
    names: Sequence[str], seeds: Sequence[int] = (), overrides: Sequence[str] = (), varied: Sequence[str] = ()
) -> list[Recipe]:
    """Every run's validated recipe. Seed by seed, so that half a sweep already compares every setting."""
    if not names:
        raise InputError("There is no recipe to sweep. Name a YAML file, or a shipped one: cifar10/erm.")
    fixed = {_key(override) for override in overrides}
    if seeds and "seed" in fixed:
        raise InputError("Both seed= and --seeds are given. Keep --seeds.")
    axes = _axes(varied, fixed)
    if (count := len(names) * max(1, len(seeds)) * prod(map(len, axes))) > MAX_RUNS:
        raise InputError(f"This sweep has {count:,} runs; the limit is {MAX_RUNS:,}. Split it.")
    settings = [
        (name, title, choice, _read(name, [*overrides, *choice]))
        for name, title in zip(names, _titles(names), strict=True)
        for choice in product(*axes)
    ]
    sharers = Counter(output for _, output in {(name, recipe.output) for name, _, _, recipe in settings})
    runs: dict[Path, Recipe] = {}
    chosen: Sequence[int | None] = seeds
    for seed, (name, title, choice, recipe) in product(chosen or [None], settings):
        own = title if "output" in fixed or sharers[recipe.output] > 1 else ""
        number = recipe.seed if seed is None else seed
        folder = recipe.output.joinpath(own, *map(_folder_name, choice), f"seed-{number}")
        if folder in runs:
            raise InputError(f"Two runs would share {folder}. Give each recipe another output.")
        place = f"output={json.dumps(str(folder), ensure_ascii=False)}"
        runs[folder] = _read(name, [*overrides, *choice, f"seed={number}", place])
    return list(runs.values())


def _key(override: str) -> str:
    return override.partition("=")[0].strip()


def _read(name: str, overrides: list[str]) -> Recipe:
    try:
        return Recipe.from_yaml(name, overrides)
    except InputError as error:
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None


def _axes(varied: Sequence[str], fixed: set[str]) -> list[list[str]]:
    """For each `key=a,b`, the overrides `key=a` and `key=b`. By key, so that their order names no folder."""
    axes: dict[str, list[str]] = {}
    for each in varied:
        key, text = _key(each), f"[{each.partition('=')[2]}]"
        if key in ("seed", "output"):
            raise InputError(f"--vary cannot take {key}. Use --seeds for seeds, and one output=DIR.")
        if key in axes or key in fixed:
            raise InputError(f"{key} is given twice. Put all its values in one --vary {key}=A,B.")
        items: list[yaml.Node] = []
        with suppress(yaml.YAMLError, RecursionError):
            root = yaml.compose(text, yaml.BaseLoader)
            items = root.value if isinstance(root, yaml.SequenceNode) else []
        if not items:
            raise InputError(f"--vary {each!r} is not of the form key=A,B, as in optim.lr=0.1,0.01.")
        values = dict.fromkeys(text[item.start_mark.index : item.end_mark.index] for item in items)
        axes[key] = [f"{key}={value}" for value in values]
    return [axes[key] for key in sorted(axes)]


def _titles(names: Sequence[str]) -> list[str]:
    """Each recipe's file name, below as many of its folders as it takes to tell the recipes apart."""
    paths = [Path(name).expanduser().resolve() for name in names]
    parts = [(*path.parts[1:-1], path.name.removesuffix(".yaml").removesuffix(".yml")) for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        titles = ["/".join(map(_folder_name, each[-depth:])) for each in parts]
        if len(set(titles)) == len(titles):
            return titles
    twice = next(name for name, each in zip(names, parts, strict=True) if parts.count(each) > 1)
    raise InputError(f"The recipe {twice} is named twice. Keep one.")


def _folder_name(text: str) -> str:
    name = quote(text, safe="=+,", errors="surrogateescape")
    if name.strip(".") and len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 13]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
