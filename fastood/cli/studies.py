"""The commands that deal with many runs at once."""

import os.path
import re
import sys
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fastood.cli.arguments import overrides_like
from fastood.cli.imports import importing
from fastood.system.errors import InputError, TrainingError, counted, listing
from fastood.system.extras import needing_extra

if TYPE_CHECKING:
    from fastood.studies.state import SweepProgress

# EX_TEMPFAIL of sysexits.h: nothing is wrong, and the same command goes on.
UNFINISHED = 75
MOST_JOBS = 1000
SUFFIXES = {"--output": (".html", ".md", ".csv", ".tex"), "--paper": (".md", ".tex")}

# Spelt out, since reading the papers' files would slow every command's start.
StudyName = Literal[
    "cifar10-fast", "cifar10", "cifar100", "svhn", "tinyimagenet", "groceries", "aircraft", "ships"
]
Minutes = Annotated[
    float | None,
    typer.Option(metavar="N", help=f"Save and stop after N minutes, with exit status {UNFINISHED}."),
]


def sweep(
    words: Annotated[
        list[str],
        typer.Argument(metavar="RECIPE... [KEY=VALUE]...", help="Recipes, and settings for all their runs."),
    ],
    seeds: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="The seeds.  [default: each recipe's own]")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Run once with each of these values. May be repeated."),
    ] = None,
    minutes: Minutes = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_JOBS, metavar="N", help="Run N at once, sharing out the GPUs or cores."),
    ] = None,
    slurm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Submit to Slurm with this option of sbatch, such as time=120. May be repeated.",
        ),
    ] = None,
) -> None:
    """Train every recipe with every seed and varied value. The same command resumes."""
    deadline = _deadline(minutes)

    if slurm and minutes:
        raise InputError("--minutes does not apply to Slurm's jobs. Give --slurm time=N.")

    from fastood.recipe import Recipe
    from fastood.studies.plan import parse_seeds, plan_sweep
    from fastood.studies.state import trainings_of

    names = [word for word in words if _is_recipe(word)]
    overrides = [word for word in words if not _is_recipe(word)]
    if slurm:  # One --slurm may be followed by several settings.
        slurm += [word for word in overrides if re.split("[.=]", word)[0].strip() not in Recipe.model_fields]
        overrides = [word for word in overrides if word not in slurm]
    recipes = plan_sweep(names, [] if seeds is None else parse_seeds(seeds), overrides, vary or [])
    if slurm:
        with needing_extra("slurm", "--slurm"):
            from fastood.studies.slurm import submit_missing

        submit_missing(trainings_of(recipes), slurm, jobs)
    elif jobs and jobs > 1:
        from fastood.studies.jobs import run_jobs

        _conclude(run_jobs(trainings_of(recipes), jobs, deadline))
    else:
        with importing():
            from fastood.studies.sweep import run_sweep

        _conclude(run_sweep(recipes, deadline))


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN_OR_PARENT...", help="Folders are searched for runs.")
    ],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .html, .md, .csv or .tex file.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="GROUP", help="A group's label or folder.  [default: the first group]"),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="The score to lead with. GROUP=NAME, which may be repeated, gives a group its own score in "
            "the main table.  [default: the detector's]",
        ),
    ] = None,
    paper: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write only the tables for a paper, to a .tex or .md file."),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each plot there, as a PDF for a paper's column.")
    ] = None,
) -> None:
    """Show one run's verdicts and mistakes, or compare runs: means over seeds and 95% intervals."""
    with importing():
        from fastood.analysis.study import load_study
        from fastood.reporting import formats
        from fastood.system.terminal import note

    for option, path in (("--output", output), ("--paper", paper)):
        if path and path.suffix.lower() not in SUFFIXES[option]:
            choices = listing(SUFFIXES[option])
            raise InputError(f"{option} {path}: the suffix chooses the format. Use one of {choices}.")
    if figures and figures.is_file():
        raise InputError(f"--figures {figures} is a file. Name a folder.")
    leading = [each for each in score or [] if "=" not in each]
    if len(set(leading)) > 1:
        raise InputError(f"--score: only one can lead. For a group's own, write --score erm={leading[-1]}.")
    own_scores = [each for each in score or [] if "=" in each]
    study = load_study(folders, baseline, leading[0] if leading else None, own_scores)
    if paper:
        formats.write_paper_tables(study, paper)
    if output:
        formats.write_study(study, output)
    saved = [str(path) for path in (paper, output) if path]
    if figures:
        from fastood.reporting.figures import write_figures

        saved.append(f"{counted(write_figures(study, figures), 'figure')} in {figures}")
    formats.print_study(study)
    for each in saved:
        note(f"Saved {each}.")


def reproduce(
    study: Annotated[
        StudyName,
        typer.Argument(
            metavar="STUDY",
            help="Intra-class mixup: cifar10-fast, cifar10, cifar100, svhn, tinyimagenet. "
            "TernaryMixOE: groceries, aircraft, ships.",
        ),
    ],
    overrides: Annotated[list[str] | None, overrides_like("data.root=DIR")] = None,
    seeds: Annotated[
        str | None,
        typer.Option(metavar="0,1,2", help="The seeds.  [default: five, or three for cifar10-fast]"),
    ] = None,
    minutes: Minutes = None,
) -> None:
    """Run a paper's study, set our figures beside its own, and test its claims. The same command resumes."""
    deadline = _deadline(minutes)

    with importing():
        from fastood.studies.plan import parse_seeds
        from fastood.studies.reproduce import reproduce_study

    progress = reproduce_study(study, [] if seeds is None else parse_seeds(seeds), overrides or [], deadline)
    _conclude(progress)


def _is_recipe(word: str) -> bool:
    return "=" not in word or os.path.isfile(word)  # noqa: PTH113 (Path raises on a long value)


def _deadline(minutes: float | None) -> float | None:
    if minutes is not None and not minutes > 0:
        raise InputError(f"--minutes is {minutes}. Give a number above 0.")
    return None if minutes is None else monotonic() + 60 * minutes


def _conclude(progress: "SweepProgress") -> None:
    from fastood.runs.folder import Run
    from fastood.system.terminal import note

    if "torch" in sys.modules:  # Else there is no job to leave.
        from fastood.system.ranks import leave_job

        leave_job()
    held = [folder for folder in progress.held if not Run(folder).intact]
    finished = len(progress.finished) + len(progress.held) - len(held)
    total = finished + len(progress.failed) + len(progress.left) + len(held)
    note(f"{finished:,} of {total:,} runs are finished.")
    if held:
        note(f"Left to another process: {listing(held, 3)}.")
    if progress.left:
        note("Stopped at the time limit. The same command goes on.")
    if progress.failed:
        reasons = [f"{folder}: {reason}" for folder, reason in progress.failed.items()]
        raise TrainingError("\n".join([f"{len(reasons):,} of {total:,} runs failed.", *reasons]))
    if progress.left:
        raise typer.Exit(UNFINISHED)
