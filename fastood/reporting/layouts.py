"""A comparison's figures as tables, and the notes that explain them."""

from collections.abc import Sequence
from dataclasses import replace

from fastood.analysis.grouping import Group
from fastood.analysis.intervals import Figure
from fastood.analysis.study import MEAN, OTHER_METRICS, Comparison, Study
from fastood.metrics.ood import ID, METRICS, SEMANTIC_OOD, TRUE_OOD
from fastood.reporting.summary import NO_NOVEL_SET, comparison_name, settings_text
from fastood.reporting.table import MISSING, Table, percent, range_text, section, spread_text
from fastood.runs.metrics import Pair

POOLS = {
    SEMANTIC_OOD: f"{SEMANTIC_OOD}, the pool of the levels",
    TRUE_OOD: f"{TRUE_OOD}, the pool of data.ood",
}


def part_title(study: Study, comparison: Comparison) -> str:
    number, folder = study.comparisons.index(comparison) + 1, comparison.example.run.folder
    counts = ", ".join(f"{name} {count:,}" for name, count in comparison.example.counts.items())
    return f"Test data {number} of {len(study.comparisons)}, as in {folder}: {counts} images."


def pair_name(pair: Pair) -> str:
    return "mean over sets" if pair == MEAN else comparison_name(pair)


def sets_name(sets: Sequence[str]) -> str:
    return f"{'on' if len(sets) == 1 else 'mean over'} {', '.join(sets)}"


def headline_name(comparison: Comparison) -> str:
    return sets_name(comparison.averaged)


def ood_groups_note(comparison: Comparison) -> str:
    means = [f"{name} is over {', '.join(sets)}" for name, sets in comparison.ood_groups.items()]
    return f"Means are unweighted: {'; '.join(means)}."


def accuracy_table(comparison: Comparison) -> Table:
    rows = [
        [group.label, str(len(group.results)), *_estimate(comparison, group, figure)]
        for group, figure in comparison.accuracy.items()
    ]
    title = f"Accuracy on {comparison.example.counts[ID]:,} known test images"
    return Table(title, ["Group", "Seeds", *_estimate_header(comparison, "Accuracy")], [rows])


def tables_by_score(comparison: Comparison) -> list[Table]:
    blocks = [(score, score, comparison.headline) for score in comparison.scores]
    return _two_tables(comparison, "Score", f"by score, {headline_name(comparison)}", blocks)


def tables_by_set(comparison: Comparison, score: str) -> list[Table]:
    pairs = dict.fromkeys([comparison.headline, *comparison.group_pairs, *comparison.distinct_pairs])
    blocks = [(pair_name(pair), score, pair) for pair in pairs]
    return _two_tables(comparison, "Novel set", f"of {score}, by novel set", blocks)


def tuned_table(comparison: Comparison) -> Table | None:
    """Seeds that chose alike share a line."""
    sections = []
    for score in dict.fromkeys(score for run in comparison.results for score in run.metrics.tuned):
        rows = []
        for group in comparison.groups:
            choices: dict[str, dict[int, float | None]] = {}  # By the settings, each seed's AUROC.
            for run in group.results:
                if tuned := run.metrics.tuned.get(score):
                    choices.setdefault(settings_text(tuned.settings), {})[run.seed] = tuned.auroc
            for settings, by_seed in choices.items():
                aurocs = tuple(each for each in by_seed.values() if each is not None)
                figure = spread_text(Figure(aurocs)) if aurocs else MISSING
                rows.append([group.label, settings, ", ".join(map(str, by_seed)), figure])
        sections.append(section(score, rows))
    header = ["Score", "Group", "Settings", "Seeds", "Validation AUROC"]
    table = Table("Settings chosen on validation data", header, sections, 4)
    return _without_lone_group(comparison, table) if sections else None


def tables(comparison: Comparison, every_score: bool) -> list[Table]:
    found = [accuracy_table(comparison)]
    if comparison.figures:
        others = [score for score in comparison.scores if score != comparison.score]
        found += tables_by_set(comparison, comparison.score)
        found += tables_by_score(comparison) if others else []
        found += [table for score in others if every_score for table in tables_by_set(comparison, score)]
    if tuned := tuned_table(comparison):
        found.append(tuned)
    return found


def reading_notes(comparison: Comparison) -> list[str]:
    """What the figures and intervals mean, for the kinds of group that are there."""
    single = [group.label for group in comparison.groups if len(group.results) == 1]
    notes = ["Figures are in percent."]
    if len(single) < len(comparison.groups):
        notes = [
            "Figures are in percent: the mean ± the standard deviation over seeds. Intervals cover test "
            "images and seeds: they are for the mean over all seeds, on fresh test images of the same "
            "classes. They do not cover other training data, held-out classes or OOD sets."
        ]
    if single:
        who = "" if len(single) == len(comparison.groups) else f" ({'; '.join(single)})"
        imported = all(run.imported for run in comparison.results)
        remedy = "report several such networks together" if imported else "fastood sweep runs several"
        notes.append(
            f"With one seed{who}, an interval covers test images only. It says nothing of how another seed "
            f"would do, which often matters more: {remedy}."
        )
    if len(comparison.groups) > 1:
        base = comparison.baseline
        unpaired = [group.label for group in comparison.groups if group.seeds != base.seeds]
        but = f", except for {'; '.join(unpaired)}, whose seeds differ" if unpaired else ""
        notes.append(
            f"Differences are from {base.label}, paired by test image and by seed{but}. Within noise means "
            "that the interval holds zero, not that the two are equal. Between equal groups, up to one "
            "difference in 20 lies beyond noise by chance."
        )
    if comparison.example.metrics.levels:
        notes.append("L1, L2, ... are the held-out classes by level, coarsest first.")
    if comparison.headline == MEAN and comparison.pairs:
        pools = [text for pool, text in POOLS.items() if (ID, pool) in comparison.distinct_pairs]
        without = f", and leaves out {', and '.join(pools)}" if pools else ""
        notes.append(f"The mean over sets is unweighted{without}.")
    if comparison.ood_groups:
        notes.append(ood_groups_note(comparison))
    if comparison.pairs and (trapezoid := [each.label for each in comparison.groups if _trapezoid(each)]):
        area = "AUPR is the area under the precision-recall curve by the trapezoid rule"
        some = f" for {'; '.join(trapezoid)}, and average precision for the rest. The two are not comparable."
        notes.append(area + (some if len(trapezoid) < len(comparison.groups) else ", not average precision."))
    if not comparison.pairs:
        notes.append(NO_NOVEL_SET)
    return notes


def _trapezoid(group: Group) -> bool:
    return any(getattr(run.metrics.settings.eval, "aupr", None) == "trapezoid" for run in group.results)


def _two_tables(
    comparison: Comparison, column: str, subject: str, blocks: list[tuple[str, str, Pair]]
) -> list[Table]:
    aurocs, others = [], []
    for name, score, pair in blocks:
        auroc_rows, other_rows = [], []
        for group in comparison.having(score):
            figures = comparison.figures[group, score, pair]
            auroc_rows.append([group.label, *_estimate(comparison, group, figures["auroc"])])
            other_rows.append([group.label, *(spread_text(figures[metric]) for metric in OTHER_METRICS)])
        aurocs.append(section(name, auroc_rows))
        others.append(section(name, other_rows))
    found = [
        Table(f"AUROC {subject}", [column, "Group", *_estimate_header(comparison, "AUROC")], aurocs, 2),
        Table(f"Other metrics {subject}", [column, "Group", *(METRICS[m] for m in OTHER_METRICS)], others, 2),
    ]
    return [_without_lone_group(comparison, table) for table in found]


def _without_lone_group(comparison: Comparison, table: Table) -> Table:
    """With one group each section is one line, so they become one."""
    if len(comparison.groups) > 1:
        return table
    return replace(table, sections=[[row for part in table.sections for row in part]]).without(1)


def _estimate_header(comparison: Comparison, metric: str) -> list[str]:
    against = ["Difference", "95% interval", "Verdict"] if len(comparison.groups) > 1 else []
    return [metric, "95% interval", *against]


def _estimate(comparison: Comparison, group: Group, figure: Figure) -> list[str]:
    assert figure.interval is not None
    cells = [spread_text(figure), range_text(figure.interval)]
    if gap := figure.difference:
        return [*cells, percent(gap.centre, "+"), range_text(gap, "+"), gap.verdict]
    if len(comparison.groups) > 1:
        return [*cells, "", "", "baseline" if group is comparison.baseline else MISSING]
    return cells
