"""Runs that differ only by seed form a group, named by the settings that set it apart."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fastood.analysis.results import Result
from fastood.methods.registry import METHODS
from fastood.recipe.keys import dotted, flattened, marks_of
from fastood.recipe.schema import Recipe
from fastood.system.errors import InputError, suggestion
from fastood.system.registry import origin
from fastood.system.settings import Mark, as_list

T = TypeVar("T")
NONE = "none"
IMPORTED = "imported"  # In a label, in place of the method.
BUILT = "built"
ZERO_SHOT = "zero-shot"
ZERO_SHOT_KEYS = "model.name", "model.revision", "model.prompts", "data.augment.crop", "eval.", "detector."
WEIGHTS = "weights"  # Of an imported run. Like an incidental key, it parts only runs of one seed.


@dataclass(frozen=True, eq=False)
class Group:
    label: str
    results: list[Result]  # By seed.
    settings: dict[str, str]  # As text, by dotted key.

    @property
    def seeds(self) -> list[int]:
        return [result.seed for result in self.results]

    @property
    def scores(self) -> list[str]:
        """Those that every run has."""
        return [name for name in self.results[0].scores if all(name in each.scores for each in self.results)]


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def group_results(results: Sequence[Result]) -> tuple[list[Group], list[str]]:
    """The groups, simplest method first, and notes of repeats that are left out, and of unlike starts."""
    settings = _settings(results)

    def essential(result: Result) -> dict[str, str]:
        return {key: text for key, text in settings[result].items() if not _has(key, Mark.INCIDENTAL)}

    parts, notes = [], []
    for alike in partition(results, lambda result: frozenset(essential(result).items())):
        if len({result.seed for result in alike}) == len(alike):
            parts.append((essential(alike[0]), alike))
            continue
        for same in partition(alike, lambda result: frozenset(settings[result].items())):
            by_seed = partition(same, lambda result: result.seed)
            parts.append((settings[same[0]], [first for first, *_ in by_seed]))
            notes += [
                f"{again.run.folder} repeats the settings and seed of {first.run.folder}, and is left out."
                for first, *rest in by_seed
                for again in rest
            ]
    labels = labels_of([each for each, _ in parts])
    groups = [
        Group(label, sorted(members, key=lambda result: result.seed), own)
        for label, (own, members) in zip(labels, parts, strict=True)
    ]
    groups.sort(key=_order)
    notes += [
        f"The runs of {group.label} began from different commits of their pretrained model, or from before "
        "and after format 3, which pools some models' features otherwise. They count as seeds of one setting."
        for group in groups
        if len(partition(group.results, lambda result: str(result.record.get("model")))) > 1
    ]
    return groups, notes


def fitting(groups: Sequence[Group], wanted: str) -> list[Group]:
    """The group of that label, or else those with runs in that folder, or else those with those words."""
    folder = Path(wanted).resolve()
    ways = (
        [group for group in groups if group.label == wanted],
        [group for group in groups if any(_within(each.run.folder, folder) for each in group.results)],
        [group for group in groups if set(wanted.split()) <= set(group.label.split())],
    )
    return next((found for found in ways if len(found) == 1), ways[2] or ways[1])


def matching(groups: Sequence[Group], wanted: str) -> Group | None:
    """The one group that fits, if any does."""
    if len(found := fitting(groups, wanted)) > 1:
        labels = (group.label for group in found)
        raise InputError(f"--baseline {wanted!r} fits {len(found)} groups. {suggestion(wanted, labels)}")
    return found[0] if found else None


def _has(key: str, mark: Mark) -> bool:
    return mark in (Mark.INCIDENTAL if key == WEIGHTS else marks_of(Recipe, key))


def _sources(results: Sequence[Result]) -> dict[Result, str]:
    """Of the imported runs: each file's path, without the beginning and the end that all of them share."""
    paths = {}
    for run in results:
        if run.imported and not run.recipe.model.zero_shot:
            # So that a/s0/best.ckpt and a/s1/best.ckpt are both a/best.ckpt.
            paths[run] = re.sub(rf"[/_-](s|seed[-_]?){run.seed}(?=[/._-])", "", run.imported).split("/")
    for end in (0, -1):
        while len({path[end] for path in paths.values()}) == 1 and min(map(len, paths.values())) > 1:
            for path in paths.values():
                del path[end]
    return {run: "/".join(path) for run, path in paths.items()}


def _order(group: Group) -> tuple[bool, int, list[tuple[str, float, str]]]:
    """Plug-ins' methods follow the built-in ones, whether or not their code is loaded."""
    recipe, words = group.results[0].recipe, []
    built_in = [name for name, each in METHODS.items() if origin(each).startswith("fastood.")]
    rank = built_in.index(recipe.method.name) if recipe.method.name in built_in else len(built_in)
    for word in group.label.split():
        key, _, value = word.partition("=")
        try:
            words.append((key, float(value), ""))  # So that alpha=2 comes before alpha=10.
        except ValueError:
            words.append((key, 0.0, value))
    return recipe.model.zero_shot, rank, words


def _within(run: Path, folder: Path) -> bool:
    return run.resolve().is_relative_to(folder)


def _settings(results: Sequence[Result]) -> dict[Result, dict[str, str]]:
    """Each run's settings as text. A file goes by its content, wherever it lies."""
    names: dict[str, str] = {}
    settings, sources = {}, _sources(results)
    for result in results:
        values = dotted(result.recipe) | flattened(result.metrics.settings.model_dump())
        if result.recipe.model.zero_shot:  # Nothing was trained, so few keys say anything.
            values = {key: value for key, value in values.items() if key.startswith(ZERO_SHOT_KEYS)}
            values["method.name"] = ZERO_SHOT
        elif result in sources:
            values[WEIGHTS] = sources[result]
            if values["method.name"] == "erm":  # The default, which says nothing of foreign weights.
                values["method.name"] = IMPORTED
        elif result.built and values["method.name"] == "erm":
            values["method.name"] = BUILT
        for key, fingerprint in result.record["data"].items():
            if values.get(key) and not _has(key, Mark.UNGROUPED):
                name = "+".join(Path(path).name for path in as_list(values[key]))
                names.setdefault(fingerprint, f"{name}@{fingerprint[:6]}" if name in names.values() else name)
                values[key] = names[fingerprint]
        if values.get("model.init"):  # Each seed may go on from its own seed of an earlier sweep.
            values["model.init"] = values["model.init"].removesuffix(f"/seed-{result.seed}")
        settings[result] = {
            key: _text(value) for key, value in values.items() if not _has(key, Mark.UNGROUPED)
        }
    return settings


def _text(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def labels_of(settings: list[dict[str, str]]) -> list[str]:
    keys = [key for key in dict.fromkeys(key for each in settings for key in each) if key != "method.name"]

    def tells_apart(key: str, own: dict[str, str]) -> bool:
        peers = [each for each in settings if each["method.name"] == own["method.name"]]
        if key not in own or len({each.get(key) for each in peers}) > 1:
            return key in own
        # What comes with a method goes without saying: its own keys, and that it has outliers or not.
        if key.startswith("method."):
            return False
        if key.startswith(("eval.", "detector.")):
            return len({each[key] for each in settings if key in each}) > 1
        if own["method.name"] == ZERO_SHOT:
            return key == "model.name"
        values = {each[key] for each in settings if key in each and each["method.name"] != ZERO_SHOT}
        return len(values - {NONE} if key == "data.outliers" else values) > 1

    shown = [[key for key in keys if tells_apart(key, own)] for own in settings]
    last = {key: key.removesuffix(".name").rpartition(".")[2] for each in shown for key in each}
    uses = Counter(last.values())
    short = {key: word if uses[word] == 1 else key for key, word in last.items()}
    return [
        " ".join([own["method.name"], *(f"{short[key]}={own[key]}" for key in own_keys)])
        for own, own_keys in zip(settings, shown, strict=True)
    ]
