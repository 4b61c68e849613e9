"""What a sweep has to do and has done. It needs no torch, so a process that hands out runs is light."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fastood.recipe import Recipe
from fastood.recipe.keys import dotted, marks_of
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.settings import Mark, as_list
from fastood.system.user_code import import_plugin
from fastood.training.shared_training import AFTER_TRAINING


@dataclass
class SweepProgress:
    finished: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    left: list[Path] = field(default_factory=list)  # At the time limit.
    held: list[Path] = field(default_factory=list)  # By another process.

    def add(self, other: Self) -> None:
        self.finished += other.finished
        self.failed |= other.failed
        self.left += other.left
        self.held += other.held


@dataclass(frozen=True)
class Training:
    """The runs that share one network, in a form that any process can take."""

    folders: list[Path]
    first: int  # Counted from 1, among
    total: int  # the runs of the sweep.
    plugins: tuple[str, ...]
    pickled: bytes  # A method's class may be a plug-in's, which must be imported first.

    def recipes(self) -> list[Recipe]:
        for name in self.plugins:
            import_plugin(name)
        return pickle.loads(self.pickled)


def trainings_of(recipes: Sequence[Recipe]) -> list[Training]:
    """Runs that differ only in how they are evaluated go together. Any missing file is named first."""
    # A finished run that lacks a file must not hold up the others.
    if missing := missing_files(recipe for recipe in recipes if not Run(recipe.output).intact):
        lines = [f"  {key}: {path}" for path, key in missing.items()]
        remedy = "Make them with `fastood convert`, or correct the paths. Nothing was run."
        raise InputError("\n".join(["The sweep needs these files, which do not exist:", *lines, remedy]))
    alike: dict[str, list[Recipe]] = {}
    for recipe in recipes:
        # Where a score chooses the epoch, its keys are part of the training.
        later = ("output",) if recipe.optim.keep == "auroc" else ("output", *AFTER_TRAINING)
        keys = {k: v for k, v in dotted(recipe).items() if k.split(".")[0] not in later}
        alike.setdefault(repr(keys), []).append(recipe)
    found, first = [], 1
    for own in alike.values():
        folders = [recipe.output for recipe in own]
        found.append(Training(folders, first, len(recipes), own[0].plugins, pickle.dumps(own)))
        first += len(own)
    return found


def missing_files(recipes: Iterable[Recipe]) -> dict[str, str]:
    """The key that names each."""
    needed = {
        path: key
        for recipe in recipes
        for key, paths in dotted(recipe).items()
        if Mark.FILE in marks_of(Recipe, key)
        for path in as_list(paths)
    }
    return {path: key for path, key in needed.items() if not Path(path).is_file()}
