"""A sweep's runs, one after another in one process."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from gc import collect
from pathlib import Path

from fastood.data.sources import Sources
from fastood.recipe import Recipe
from fastood.recipe.keys import dotted, marks_of
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.faults import explained
from fastood.system.ranks import SHARED_FAULTS
from fastood.system.settings import Mark
from fastood.system.terminal import note
from fastood.training.launch import start_accelerator
from fastood.training.stopping import OutOfTime, StopRequest
from fastood.workflows.fit import fit_with


@dataclass
class SweepProgress:
    finished: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    left: list[Path] = field(default_factory=list)  # At the time limit.


def run_sweep(recipes: Sequence[Recipe], deadline: float | None = None) -> SweepProgress:
    """Fit each recipe, going on past a failure. Training stops once `monotonic()` passes `deadline`."""
    _check_files_exist(recipes)
    accelerator, ranks = start_accelerator()
    stop, sources = StopRequest(deadline), Sources(accelerator.device)
    progress, worked = SweepProgress(), False
    for number, recipe in enumerate(recipes, 1):
        folder = recipe.output
        new, expired = ranks.gather((not Run(folder).intact, stop.reason))[0]
        if new and worked and expired:  # However short the limit, each sitting gets somewhere.
            progress.left.append(folder)
            continue
        note(f"Run {number} of {len(recipes)}: {folder}")
        try:
            fit_with(recipe, stop, sources)
            progress.finished.append(folder)
            worked |= new
        except OutOfTime:
            progress.left.append(folder)
            worked = True
        except Exception as error:
            # The others have not heard of it, and would wait for ever.
            if not isinstance(error, SHARED_FAULTS) and ranks.size > 1:
                raise
            fault = explained(error)
            progress.failed[folder] = fault.message if fault else repr(error)
            for line in (f"Failed: {fault.message}" if fault else traceback.format_exc()).splitlines():
                note(line)
        if new:
            collect()  # The run's graphs and buffers leave the device before the next one starts.
    return progress


def _check_files_exist(recipes: Sequence[Recipe]) -> None:
    needed = {
        path: key
        for recipe in recipes
        if not Run(recipe.output).intact  # A finished run that lacks a file must not hold up the others.
        for key, path in dotted(recipe).items()
        if path and Mark.FILE in marks_of(Recipe, key)
    }
    if missing := [f"  {key}: {path}" for path, key in needed.items() if not Path(path).is_file()]:
        remedy = "Make them with `fastood convert`, or correct the paths. Nothing was run."
        raise InputError("\n".join(["The sweep needs these files, which do not exist:", *missing, remedy]))
