"""One self-contained HTML page, for a run or for a study."""

from pathlib import Path
from typing import Any

import yaml

from fastood.analysis.grouping import IMPORTED, Group
from fastood.analysis.intervals import Interval
from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.reproduction import Reproduction, reproductions
from fastood.analysis.results import Result
from fastood.analysis.study import MEAN, Comparison, Study, study_of
from fastood.reporting import figures, layouts, paper_layouts, paper_tables, plots
from fastood.reporting.claim_plots import study_plot
from fastood.reporting.findings import advice
from fastood.reporting.html import render
from fastood.reporting.layouts import headline_name, sets_name
from fastood.reporting.published_tables import reproduction_blocks
from fastood.reporting.run_page import render_detector, run_content
from fastood.reporting.summary import verdicts_table
from fastood.reporting.table import MISSING, Table, range_text
from fastood.reporting.thumbnails import novel_galleries
from fastood.system.files import write_bytes


def write_run_page(folder: Path) -> Path:
    """Write a finished run's report.html, and return its path."""
    result = Result(folder)
    write_bytes(result.run.report_file, render_page(study_of([result])).encode())
    return result.run.report_file


def render_page(study: Study) -> str:
    """The template takes its tables and plots from the modules that make them."""
    if study.only_run and study.only_run.built:
        return render_detector(study.only_run, study.warnings)
    groups = [group for comparison in study.comparisons for group in comparison.groups]
    runs = sum(len(group.results) for group in groups)
    with plots.styled():
        return render(
            "page.html",
            title=_run_name(groups[0]) if runs == 1 else f"A study of {runs:,} runs",
            study=study,
            parts=[_part(study, comparison) for comparison in study.comparisons],
            published=list(map(_published, reproductions(study))),
            over_known_sets=_over_known_sets(study),
            warnings=study.warnings,
            figures=figures,
            layouts=layouts,
            paper_layouts=paper_layouts,
            paper_tables=paper_tables,
        )


def _run_name(group: Group) -> str:
    """Of its first run. The seed of an imported one trained nothing."""
    run = group.results[0]
    return (
        f"{group.label}, from {Path(run.imported).name}"
        if run.imported
        else f"{group.label}, seed {run.seed}"
    )


def _part(study: Study, comparison: Comparison) -> dict[str, Any]:
    styles, where = plots.line_styles(comparison), sets_name(comparison.paper_sets)
    return {
        "comparison": comparison,
        "findings": _findings(comparison),
        "groups": [_group(group, not study.only_run) for group in comparison.groups],
        "run": study.only_run and run_content(study.only_run),
        "legend": [(group.label, *styles[group.label]) for group in comparison.having(comparison.score)],
        "score_means": _score_means([comparison], where) if comparison.figures else None,
    }


def _published(found: Reproduction) -> dict[str, Any]:
    return {
        "blocks": list(reproduction_blocks(found)),
        "claims": study_plot(found) if found.evidence() else None,
    }


def _score_means(comparisons: list[Comparison], where: str) -> dict[str, Any] | None:
    if not (found := figures.score_means(comparisons)):
        return None
    return {
        "caption": f"AUROC by score and training, {where} (intra-class mixup, Figure 2)",
        "legend": [(label, colour, "solid") for label, colour in found[0].items()],
        "svg": found[1],
    }


def _over_known_sets(study: Study) -> dict[str, Any] | None:
    """The paper's own Figure 2 is a mean over its known sets."""
    parts = [each for each in study.comparisons if each.paper and not each.paper.by_level and each.figures]
    titles = [each.paper.title for each in parts if each.paper]
    if len(parts) < 2 or len(set(titles)) < len(parts):
        return None
    return _score_means(parts, f"mean over the novel sets with {', '.join(titles)} known")


def _findings(comparison: Comparison) -> list[str]:
    """The result in a sentence, then what qualifies it."""
    leads = figures.headlines(comparison)
    best, *rest = sorted(leads, key=lambda group: -leads[group].mean)
    figure, gap, rival = leads[best], leads[best].difference, comparison.baseline
    if rest and (behind := leads[rest[0]].difference) and best is rival:
        gap, rival = Interval(abs(behind.centre), -behind.high, -behind.low, behind.covers_seeds), rest[0]
    assert figure.interval is not None
    metric = "accuracy"
    if comparison.figures:
        metric = "mean AUROC" if comparison.headline == MEAN else "AUROC"
    article = "an" if metric[0] in "aA" else "a"
    which = f"the highest {metric}," if len(leads) > 1 else f"{article} {metric} of"
    who = "The imported network" if best.label == IMPORTED else best.label
    lead = f"{who} has {which} {100 * figure.mean:.1f}%."
    if gap:
        size = f"{100 * gap.centre:.1f} points over {rival.label}"
        beyond = "beyond noise" if gap.covers_seeds else "from one seed, and may not last"
        lead += f" Its lead of {size} is {'within noise' if gap.low <= 0 else beyond}."
    detail = f"The score is {comparison.score}, {headline_name(comparison)}. " if comparison.figures else ""
    detail += f"The 95% interval, over {figure.interval.covers}, is {range_text(figure.interval)}"
    detail += f"; that of the lead is {range_text(gap, '+')}." if gap else "."
    if comparison.figures:
        detail += f" Accuracy on the known classes is {100 * comparison.accuracy[best].mean:.1f}%."
    return [lead, detail]


def _group(group: Group, with_verdicts: bool) -> dict[str, Any]:
    """Scores, thresholds and images belong to one network, so the first seed stands for its group."""
    result = group.results[0]
    inputs = result.run.inputs_file
    recipe = result.recipe.model_dump(mode="json") | result.metrics.settings.model_dump()
    return {
        "name": _run_name(group),
        "imported": bool(result.imported),
        "advice": advice(result.metrics.detector.thresholds, result.run.folder.absolute()),
        "histograms": list(figures.histograms(result)) if with_verdicts else [],
        "margins": plots.margins(result),
        "verdicts": verdicts_table(result.metrics),
        "galleries": novel_galleries(JudgedImages(result)) if with_verdicts else [],
        "inputs": inputs.read_bytes() if inputs.is_file() else None,
        "views": "" if result.imported else ", ".join(result.views),
        "recipe": yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True),
        "runs": _runs_table(group),
        "versions": dict.fromkeys(
            ", ".join(f"{name} {number}" for name, number in run.record.get("versions", {}).items())
            for run in group.results
        ),
    }


def _runs_table(group: Group) -> Table:
    if all(run.imported for run in group.results):
        rows = [[str(run.run.folder), str(run.imported), str(run.seed)] for run in group.results]
        return Table("Runs", ["Folder", "Weights imported from", "Seed"], [rows], 2)
    rows = []
    for run in group.results:
        hardware = ", ".join(
            str(value) if key == "device" else f"{key}: {value}"
            for key, value in run.record.get("hardware", {}).items()
        )
        seconds = run.record.get("training_seconds")
        minutes = MISSING if seconds is None else f"{seconds / 60:.1f}"
        rows.append([str(run.run.folder), hardware, str(run.seed), minutes])
    return Table("Runs", ["Folder", "Hardware", "Seed", "Minutes of training"], [rows], 2)
