"""Which classes a hold-out takes away, and how far each lies from the classes that stay."""

from collections.abc import Mapping, Sequence

from fastood.beton.catalog import ClassPath
from fastood.system.errors import InputError, suggestion
from fastood.system.names import canonical


def held_out_classes(
    levels: Sequence[str], paths: Sequence[ClassPath], holdout: Mapping[str, Sequence[str]]
) -> set[str]:
    """The classes below the nodes that `holdout` names, level by level."""
    held: set[str] = set()
    for level, names in holdout.items():
        if canonical(level) not in levels:
            remedy = suggestion(level, levels)
            if len(levels) == 1:
                remedy += " For more levels, convert with --hierarchy."
            raise InputError(f"data.holdout: the training set has no level {level!r}. {remedy}")
        depth = levels.index(canonical(level))
        nodes, wanted = {path[depth] for path in paths}, set(map(canonical, names))
        for name in sorted(wanted - nodes):
            homes = [other for at, other in enumerate(levels) if any(path[at] == name for path in paths)]
            remedy = f"List it under data.holdout.{homes[0]}." if homes else suggestion(name, sorted(nodes))
            raise InputError(f"data.holdout.{level}: there is no {level} {name!r}. {remedy}")
        held.update(path[-1] for path in paths if path[depth] in wanted)
    return held


def novelty_levels(paths: Sequence[ClassPath], known: set[str]) -> dict[str, int]:
    """For each other class, the coarsest level, from 1, at which no known class shares its ancestor."""
    shared = {path[:depth] for path in paths if path[-1] in known for depth in range(1, len(path))}
    return {
        path[-1]: next(depth for depth in range(1, len(path) + 1) if path[:depth] not in shared)
        for path in paths
        if path[-1] not in known
    }
