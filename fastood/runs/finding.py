"""The runs in and below some folders."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from fastood.runs.folder import Run
from fastood.system.errors import InputError, listing


def find_runs(paths: Iterable[Path], ready: Callable[[Run], bool]) -> tuple[list[Run], list[Run]]:
    """Each run once: those that are `ready`, of which there must be some, and the others."""
    runs: dict[Path, Run] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name a run, or a folder with runs below it.")
        if not (found := _runs_below(path)):
            raise InputError(f"There is no run in or below {path}. Give the `output` of a recipe or sweep.")
        for run in found:
            runs.setdefault(run.folder.resolve(), run)
    unfinished = [run for run in runs.values() if not ready(run)]
    if len(unfinished) == len(runs):
        folders = listing((run.folder for run in unfinished), 3)
        raise InputError(f"No run has finished: {folders}. Resume with the same command.")
    return [run for run in runs.values() if run not in unfinished], unfinished


def _runs_below(path: Path) -> list[Run]:
    runs, seen = [], {path.resolve()}
    for folder, subfolders, _ in os.walk(path, followlinks=True):
        # Links are followed, so that a study can be gathered from several places, but never in a circle.
        places = {Path(folder, name).resolve(): name for name in sorted(subfolders)}
        subfolders[:] = [name for place, name in places.items() if place not in seen]
        seen.update(places)
        if (run := Run(Path(folder))).started:
            runs.append(run)
    return runs
