"""Keep the figures of a study's runs in the repository, and make its tables and its plot from them.

python -m benchmarks.claims keep cifar10-fast runs/cifar10-fast-study
python -m benchmarks.claims tables cifar10-fast

The runs take hours, perhaps on several machines, so each `keep` adds to what is there.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import typer

from fastood.analysis.grouping import partition
from fastood.analysis.paper_studies import STUDIES, PaperStudy, deciding_settings, other_images, study_with
from fastood.analysis.reproduction import HOLDS, KNOWN_IMAGES, NOISE, OPPOSITE, MethodRuns, Reproduction
from fastood.analysis.results import Result, find_results
from fastood.cli.exits import short_errors
from fastood.cli.studies import StudyName
from fastood.reporting import plots
from fastood.reporting.claim_plots import study_plot
from fastood.reporting.markdown import markdown
from fastood.reporting.published_tables import reproduction_blocks
from fastood.reporting.table import MISSING, Best, Table
from fastood.runs.metrics import Metrics
from fastood.system.errors import InputError, listing
from fastood.system.files import read_versioned, write_bytes
from fastood.system.terminal import note

FIGURES = Path(__file__).with_name("figures")
DOCS = Path(__file__).parent.parent / "docs"
FOLDERS_OF_A_PATH = re.compile(r"""(?<![\w.+-])/(?:[^/\s'"]+/)+""")
SHORT_VERDICTS = {HOLDS: "holds", OPPOSITE: "opposite", NOISE: "within noise", MISSING: "no verdict"}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


class KeptRun(Metrics):
    """A run's metrics.json, with a little of its run.json and its recipe."""

    seed: int
    training_seconds: float
    processor: str
    threads: int
    recipe: dict[str, Any]  # In full, so that a later change of the shipped one shows.
    other_images: list[str]


@app.command()
def keep(study: StudyName, folder: Path, figures: Path | None = None) -> None:
    """Copy the figures of the study's finished runs in and below FOLDER."""
    paper, (results, unfinished) = STUDIES[study], find_results([folder])
    files: dict[Path, Result] = {}
    for run in results:
        if run.imported or study_with(run.recipe) is not paper or not paper.has(run.recipe):
            note(f"Left out, as it is no run of {study}: {run.run.folder}")
            continue
        recipe = (
            f"{paper.split_of(run.recipe)}/{paper.methods[paper.method_of(deciding_settings(run.recipe))]}"
        )
        file = (figures or FIGURES) / recipe / f"seed-{run.seed}.json"
        if file in files:
            raise InputError(
                f"{files[file].run.folder} and {run.run.folder} are both seed {run.seed} of {recipe}. "
                "Name a folder that has only one of them."
            )
        files[file] = run
    if not files:
        raise InputError(f"{folder} has no finished run of {study}.")
    for file, run in files.items():
        write_bytes(file, _kept_text(paper, run).encode())
        note(f"Saved {file}.")
    if unfinished:
        note(f"Left out as unfinished: {listing(unfinished)}.")


@app.command()
def tables(study: StudyName) -> None:
    """Print the kept figures beside the published ones, and the claims, and draw docs/STUDY.png."""
    paper = STUDIES[study]
    kept = {method: _read(paper, recipe) for method, recipe in paper.methods.items()}
    kept = {method: splits for method, splits in kept.items() if all(splits)}
    if not kept:
        raise InputError(f"{FIGURES / study} has no figures. Keep some: python -m benchmarks.claims keep")
    for split in zip(*kept.values(), strict=True):
        sets = [run.sets for runs in split for run in runs.values()]
        if any(each != sets[0] for each in sets):
            raise InputError(
                f"The runs in {FIGURES / study} had different test images. Remove the older ones."
            )
    runs = {method: [run for split in splits for run in split.values()] for method, splits in kept.items()}
    found = Reproduction(paper, [MethodRuns(method, method, splits) for method, splits in kept.items()], None)
    counts = {runs.method: len(runs.seeds) for runs in found.methods}
    counts = {method: counts.get(method, 0) for method in paper.methods}
    status = ""
    if min(counts.values()) < paper.seeds:
        have = ", ".join(f"{method} {count}" for method, count in counts.items())
        status = f"The study is unfinished. Seeds so far, of {paper.seeds}: {have}."
    warnings = dict.fromkeys(f"Warning: {warning}" for warning in _warnings(paper, kept))
    blocks = [
        _line_for_each_claim(block, found) if isinstance(block, Table) and block.key == "claims" else block
        for block in reproduction_blocks(found)
    ]
    blocks += [_training_table(runs), *warnings]
    print(markdown([status, *blocks] if status else blocks), end="")
    with plots.styled():
        write_bytes(DOCS / f"{study}.png", study_plot(found, "png", status))
    note(f"Saved {DOCS / study}.png.")


def _kept_text(paper: PaperStudy, run: Result) -> str:
    hardware = run.record["hardware"]
    content = run.run.metrics() | {
        "seed": run.seed,
        "training_seconds": run.record["training_seconds"],
        "processor": hardware["device"],
        "threads": hardware["threads"],
        "recipe": deciding_settings(run.recipe),
        "other_images": list(other_images(paper, run.recipe)),
    }
    # A line for each entry: indented in full, a study would be ten thousand lines.
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    return FOLDERS_OF_A_PATH.sub("", "{\n" + ",\n".join(lines) + "\n}\n")


def _read(paper: PaperStudy, recipe: str) -> list[dict[int, KeptRun]]:
    """For each split, by seed."""
    found = []
    for folder in paper.folders:
        runs = [KeptRun.of(read_versioned(file)) for file in (FIGURES / folder / recipe).glob("seed-*.json")]
        found.append({run.seed: run for run in sorted(runs, key=lambda run: run.seed)})
    return found


def _line_for_each_claim(claims: Table, found: Reproduction) -> Table:
    """The sets become columns, which would be too wide for a terminal."""
    tested = {row[1] for lines in claims.sections for row in lines}
    names = [each.name for each in (*found.columns, KNOWN_IMAGES) if each.name in tested]
    rows = []
    for lines in claims.sections:
        cells = dict.fromkeys(names, "")
        for _, name, _, gap, interval, _, verdict in lines:
            cell = f"{SHORT_VERDICTS[verdict]}: {gap}" + ("" if interval == MISSING else f" {interval}")
            cells[name] = Best(cell) if verdict in (HOLDS, OPPOSITE) else cell
        claim, *_, seeds, _ = lines[0]
        rows.append([claim, seeds, *cells.values()])
    header = ["Claim", "Seeds", *names]
    return replace(claims, header=header, sections=[rows], labels=len(header), panels=False)


def _training_table(runs: dict[str, list[KeptRun]]) -> Table:
    rows = [
        [method, alike[0].processor, str(alike[0].threads), str(len(alike)), f"{_minutes(alike):.1f}"]
        for method, own in runs.items()
        for alike in partition(own, lambda run: (run.processor, run.threads))
    ]
    return Table("Training", ["Method", "Processor", "Threads", "Runs", "Minutes a run"], [rows], labels=2)


def _minutes(runs: list[KeptRun]) -> float:
    return fmean(run.training_seconds for run in runs) / 60


def _warnings(paper: PaperStudy, kept: dict[str, list[dict[int, KeptRun]]]) -> Iterator[str]:
    for method, splits in kept.items():
        runs = [
            (run, folder)
            for folder, split in zip(paper.folders, splits, strict=True)
            for run in split.values()
        ]
        changes = Counter(_changes(paper, run, folder) for run, folder in runs)
        for changed, count in changes.items():
            if changed:
                yield f"{count} of the {len(runs)} runs of {method} depart from its recipe: {changed}."
        for run, _ in runs:
            if run.other_images:
                yield f"These are not the study's images: {'; '.join(run.other_images)}."
        yield from runs[0][0].warnings


def _changes(paper: PaperStudy, run: KeptRun, folder: str) -> str:
    return ", ".join(f"{key}={ours}" for key, (ours, _) in paper.changed_keys(run.recipe, folder).items())


if __name__ == "__main__":
    with short_errors():
        app()
