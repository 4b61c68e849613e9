"""A sweep's runs, one after another in one process."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from gc import collect
from pathlib import Path

from fastood.data.sources import Sources
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.ranks import SHARED_FAULTS
from fastood.system.terminal import note
from fastood.training.launch import start_accelerator
from fastood.training.stopping import OutOfTime, StopRequest
from fastood.workflows.fit import fit_with


@dataclass
class Outcome:
    finished: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    left: list[Path] = field(default_factory=list)  # At the time limit.


def run_sweep(recipes: Sequence[Recipe], deadline: float | None = None) -> Outcome:
    """Fit each recipe, going on past a failure. Training stops once `monotonic()` passes `deadline`."""
    accelerator, ranks = start_accelerator()
    stop, sources = StopRequest(deadline), Sources(accelerator.device)
    outcome, worked = Outcome(), False
    for number, recipe in enumerate(recipes, 1):
        folder = recipe.output
        new, expired = ranks.gather((not Run(folder).finished, stop.reason))[0]
        if new and worked and expired:  # However short the limit, each sitting gets somewhere.
            outcome.left.append(folder)
            continue
        note(f"Run {number} of {len(recipes)}: {folder}")
        try:
            fit_with(recipe, stop, sources)
            outcome.finished.append(folder)
            worked |= new
        except OutOfTime:
            outcome.left.append(folder)
            worked = True
        except Exception as error:
            expected = isinstance(error, SHARED_FAULTS)
            if not expected and ranks.size > 1:  # The others have not heard of it, and would wait for ever.
                raise
            outcome.failed[folder] = str(error) if expected else repr(error)
            for line in (f"Failed: {error}" if expected else traceback.format_exc()).splitlines():
                note(line)
        if new:
            collect()  # The run's graphs and buffers leave the device before the next one starts.
    return outcome
