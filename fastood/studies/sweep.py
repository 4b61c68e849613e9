"""A sweep's runs, one after another in one process."""

import traceback
from collections.abc import Sequence
from gc import collect

from fastood.data.sources import Sources
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.studies.state import SweepProgress, Training, trainings_of
from fastood.system.errors import Held
from fastood.system.faults import explained
from fastood.system.ranks import SHARED_FAULTS
from fastood.system.terminal import note
from fastood.training.fit import fit_with
from fastood.training.launch import start_accelerator
from fastood.training.stopping import OutOfTime, StopRequest

FAILED = "Failed: "


def run_sweep(recipes: Sequence[Recipe], deadline: float | None = None) -> SweepProgress:
    trainings, progress = trainings_of(recipes), SweepProgress()
    sweeper = Sweeper(deadline)
    for training in trainings:
        progress.add(sweeper.run(training))
    return progress


class Sweeper:
    """Goes on past a failure. Training stops once `monotonic()` passes `deadline`."""

    def __init__(self, deadline: float | None = None) -> None:
        accelerator, self._ranks = start_accelerator()
        self._stop, self._sources = StopRequest(deadline), Sources(accelerator.device)
        self._has_worked = False

    def run(self, training: Training) -> SweepProgress:
        progress, sharing_runs = SweepProgress(), list(map(Run, training.folders))
        for number, recipe in enumerate(training.recipes(), training.first):
            folder = recipe.output
            trained = any(each.model_file.exists() for each in sharing_runs)
            flags = not Run(folder).intact, self._stop.reason, trained
            new, expired, trained = self._ranks.gather(flags)[0]
            if new and self._has_worked and expired:  # However short the limit, each sitting gets somewhere.
                progress.left.append(folder)
            elif progress.held and not trained:  # Its network is being trained there.
                progress.held.append(folder)
            else:
                note(f"Run {number} of {training.total}: {folder}")
                self._fit(recipe, sharing_runs, new, progress)
                if new:
                    collect()  # The run's graphs and buffers leave the device before the next one starts.
        return progress

    def _fit(self, recipe: Recipe, sharing_runs: list[Run], new: bool, progress: SweepProgress) -> None:
        try:
            fit_with(recipe, self._stop, self._sources, sharing_runs)
            progress.finished.append(recipe.output)
            self._has_worked |= new
        except OutOfTime:
            progress.left.append(recipe.output)
            self._has_worked = True
        except Held:
            progress.held.append(recipe.output)
            note("Skipped, since another process has it.")
        except Exception as error:
            # The others have not heard of it, and would wait for ever.
            if not isinstance(error, SHARED_FAULTS) and self._ranks.size > 1:
                raise
            fault = explained(error)
            progress.failed[recipe.output] = reason = fault.message if fault else repr(error)
            for line in (("" if fault else traceback.format_exc()) + FAILED + reason).splitlines():
                note(line)
