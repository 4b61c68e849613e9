"""Which classes a hold-out takes away, and how far each lies from the classes that stay."""

from collections.abc import Mapping, Sequence

from fastood.beton.catalog import Catalog, ClassPath
from fastood.data.files import DataFiles
from fastood.system.errors import InputError, listing, suggestion
from fastood.system.names import canonical


def known_and_held_out(
    files: DataFiles, holdout: Mapping[str, Sequence[str]], imported: bool
) -> tuple[list[str], dict[str, int]]:
    """The known classes in order, and the level of each held-out one. Files' classes are matched by name."""
    for key, file in files.labelled.items():
        if not len(file.catalog.buckets.members):
            raise InputError(f"{key}: {file.path} has no labels. Convert a folder of class folders.")
    paths = _class_paths(files.train.catalog, files.test.catalog)
    held = held_out_classes(files.train.catalog.levels, paths, holdout)
    sources = files.labelled.values() if imported else [files.train]
    present = dict.fromkeys(name for file in sources for name in file.catalog.present_classes)
    known = [name for name in present if name not in held]
    if not known and not imported:
        raise InputError("data.holdout leaves no class to train on. Hold out less.")
    _check_each_file(files, set(known), held)
    return known, {name: level for name, level in novelty_levels(paths, set(known)).items() if name in held}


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


def _class_paths(train: Catalog, test: Catalog) -> list[ClassPath]:
    """The training file's tree, and any branches that only the test file has."""
    names = set(train.classes)
    extra = [path for path in test.paths if path[-1] not in names and test.levels == train.levels]
    return [*train.paths, *extra]


def _check_each_file(files: DataFiles, known: set[str], held: set[str]) -> None:
    for key, file in files.labelled.items():
        present = file.catalog.present_classes
        if unknown := [name for name in present if name not in known and name not in held]:
            levels = files.train.catalog.levels
            first = "" if file.catalog.levels == levels else "convert both with one hierarchy and "
            raise InputError(
                f"{key} has classes that data.train lacks: {listing(unknown)}. Correct their names; "
                f"or, if they are novel, {first}list them under data.holdout.{levels[-1]}."
            )
        if held.issuperset(present):
            raise InputError(f"{key} has no image of a known class. Hold out less, or give it more.")
