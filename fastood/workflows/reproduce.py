"""`fastood reproduce`: a paper's study, and our figures beside the published ones."""

from collections.abc import Sequence
from typing import Literal

from fastood.beton.reader import Beton
from fastood.converters.noise import noise_images
from fastood.converters.writer import write_beton
from fastood.data.settings import DataSettings
from fastood.reporting.formats import print_block, write_study
from fastood.reporting.layouts import reading_notes
from fastood.reporting.published_tables import beside_published
from fastood.studies import published
from fastood.studies.results import Result
from fastood.studies.study import study_of
from fastood.system.errors import InputError
from fastood.system.terminal import note
from fastood.workflows.sweep import Outcome, run_sweep
from fastood.workflows.sweep_plan import plan_sweep

STUDY_FOLDER = "runs/cifar10-study"
NOISE_IMAGES = 10_000


def reproduce_cifar10(seeds: Sequence[int], overrides: Sequence[str], deadline: float | None) -> Outcome:
    settings = [f"output={STUDY_FOLDER}", *published.OVERRIDES, *overrides]
    recipes = plan_sweep(published.RECIPES, seeds, settings)
    if {recipe.method.name for recipe in recipes} != set(published.METHODS):
        raise InputError("method.name is what this study varies. For other methods, use `fastood sweep`.")
    _complete_data(recipes[0].data)
    departures = published.departures(recipes)
    warnings = [f"This is not the paper's setting: {'; '.join(departures)}."] if departures else []
    for warning in warnings:
        note(warning)
    outcome = run_sweep(recipes, deadline)
    if outcome.finished and not outcome.left:
        found = study_of([Result(folder) for folder in outcome.finished], apart=published.APART)
        found.warnings.extend(warnings)
        for each in found.comparisons:
            for table in beside_published(each):
                print_block(table)
            for line in reading_notes(each):
                print_block(line)
        for line in (*published.NOTES, *(f"Warning: {warning}" for warning in found.warnings)):
            print_block(line)
        write_study(found, page := recipes[0].output.parents[1] / "report.html")
        note(f"Saved {page}.")
    return outcome


def _complete_data(data: DataSettings) -> None:
    """Make the noise sets that are missing, once the sets that must be converted are known to be there."""

    kinds: tuple[Literal["gaussian"], Literal["uniform"]] = "gaussian", "uniform"
    needed = [data.train, data.test, *(path for name, path in data.ood.items() if name not in kinds)]
    if missing := [f"  {path}" for path in needed if not path.exists()]:
        remedy = "Make them with `fastood convert torchvision` and `tinyimagenet`, or pass data.root=DIR."
        raise InputError("\n".join(["The study needs these files:", *missing, remedy]))
    for kind in kinds:
        if kind in data.ood and not data.ood[kind].exists():
            write_beton(noise_images(kind, int(Beton(data.train).shapes[0, 0]), NOISE_IMAGES), data.ood[kind])
