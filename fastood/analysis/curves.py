"""The settings that a study varies, and the groups that differ in nothing but one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastood.analysis.grouping import Group, labels_of, partition
from fastood.recipe.keys import marks_of
from fastood.recipe.schema import Recipe
from fastood.system.settings import Mark


@dataclass(frozen=True)
class Curves:
    key: str
    lines: dict[str, dict[str, Group]]  # By label, then by the key's value.
    levels: list[Group]  # Those to which the key does not apply, such as a baseline without mixing.

    @property
    def values(self) -> list[str]:
        return list(dict.fromkeys(value for line in self.lines.values() for value in line))


def curves_of(groups: Sequence[Group]) -> Iterator[Curves]:
    """One for each key that can change a metric, and that two groups differ in alone."""
    for key in dict.fromkeys(key for group in groups for key in group.settings):
        if key == "method.name" or marks_of(Recipe, key) & (Mark.VERDICT | Mark.INCIDENTAL):
            continue
        having = [group for group in groups if key in group.settings]
        alike = partition(having, lambda group, key=key: frozenset(_others(group, key).items()))  # type: ignore[misc]
        if any(len(line) > 1 for line in alike):
            labels = labels_of([_others(line[0], key) for line in alike])
            lines = [{group.settings[key]: group for group in line} for line in alike]
            yield Curves(key, dict(zip(labels, lines, strict=True)), [g for g in groups if g not in having])


def _others(group: Group, key: str) -> dict[str, str]:
    return {name: value for name, value in group.settings.items() if name != key}
