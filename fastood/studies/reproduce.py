"""`fastood reproduce`: a paper's study, and our figures beside the published ones."""

import os.path
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fastood.analysis.paper_studies import STUDIES, departure_warning
from fastood.analysis.reproduction import reproductions
from fastood.analysis.results import Result
from fastood.analysis.study import study_of
from fastood.beton.reader import Beton
from fastood.converters.noise import noise_images
from fastood.converters.writer import write_beton
from fastood.recipe import Recipe
from fastood.recipe.keys import dotted
from fastood.reporting.formats import write_study
from fastood.reporting.published_tables import reproduction_blocks
from fastood.reporting.terminal import print_blocks
from fastood.runs.folder import Run
from fastood.studies.plan import plan_sweep
from fastood.studies.state import SweepProgress, missing_files
from fastood.studies.sweep import run_sweep
from fastood.system.errors import InputError
from fastood.system.files import check_holds_only
from fastood.system.settings import as_list
from fastood.system.terminal import note

NOISE_IMAGES = 10_000
NOISES: tuple[Literal["gaussian"], Literal["uniform"]] = "gaussian", "uniform"


def reproduce_study(
    name: str, seeds: Sequence[int], overrides: Sequence[str], deadline: float | None
) -> SweepProgress:
    """Without `seeds`, it takes as many as the study has."""
    paper = STUDIES[name]
    settings = [f"output=runs/{name}-study", *(f"data.ood.{each}=null" for each in paper.unused), *overrides]
    recipes = plan_sweep(paper.recipes, seeds or range(paper.seeds), settings)
    if {paper.method_of(dotted(recipe)) for recipe in recipes} != set(paper.methods):
        raise InputError("method.name is what this study varies. For other methods, use `fastood sweep`.")
    folder = Path(os.path.commonpath([recipe.output for recipe in recipes]))
    if not any(Run(recipe.output).started for recipe in recipes):  # Its report goes there.
        check_holds_only(folder, {recipe.output.relative_to(folder).parts[0] for recipe in recipes})
    _complete_data(recipes)
    if paper.caveat:
        note(paper.caveat)
    if warning := departure_warning(paper, recipes):
        note(warning)
    progress = run_sweep(recipes, deadline)
    if progress.finished and not (progress.left or progress.held):
        found = study_of([Result(folder) for folder in progress.finished], paper=paper)
        for reproduction in reproductions(found):
            print_blocks(reproduction_blocks(reproduction))
        print_blocks(f"Warning: {warning}" for warning in found.warnings)
        page = folder / "report.html"
        write_study(found, page)
        note(f"Saved {page}.")
    return progress


def _complete_data(recipes: Sequence[Recipe]) -> None:
    """Make the noise sets that are missing, once the sets that must be converted are known to be there."""
    data, made = recipes[0].data, [f"data.ood.{kind}" for kind in NOISES]
    if missing := [(key, path) for path, key in missing_files(recipes).items() if key not in made]:
        remedy = "Make them with `fastood convert`, as docs/datasets.md shows, or pass data.root=DIR."
        if sets := [f"{key}=null" for key, _ in missing if key.startswith("data.ood.")]:
            remedy += f" To go on without the OOD sets, pass {' '.join(sets)}"
        lines = [f"  {key}: {path}" for key, path in missing]
        raise InputError("\n".join(["The study needs these files:", *lines, remedy]))
    for kind in NOISES:
        if kind in data.ood and not data.ood[kind].exists():
            side = int(Beton(as_list(data.train)[0]).shapes[0, 0])
            write_beton(noise_images(kind, side, NOISE_IMAGES), data.ood[kind])
