"""Runs on one of OpenOOD's benchmarks: its own CSV files, and a summary beside its leaderboard."""

from collections.abc import Mapping, Sequence

from fastood.metrics.ood import ID
from fastood.reporting.table import MISSING, Table, population_text
from fastood.runs.metrics import Metrics

COLUMNS = {
    "FPR@95": "fpr95",
    "AUROC": "auroc",
    "AUPR_IN": "aupr_in",
    "AUPR_OUT": "aupr_out",
    "ACC": "accuracy",
}
NEAR, FAR = "nearood", "farood"
Published = tuple[float, float, float]  # Near-OOD AUROC, far-OOD AUROC and accuracy.


def csv_text(runs: Sequence[Metrics], score: str) -> str:
    lines = [["", *COLUMNS]]
    lines += [[row, *(_cell(runs, score, row, metric) for metric in COLUMNS.values())] for row in _rows(runs)]
    return "".join(",".join(line) + "\n" for line in lines)


def table_by_set(runs: Sequence[Metrics], scores: Mapping[str, str], metric: str) -> Table:
    """`scores` has our name for each name that was typed, and `metric` is one of `COLUMNS`."""
    rows = [
        [typed, *(_cell(runs, score, row, COLUMNS[metric]) for row in _rows(runs))]
        for typed, score in scores.items()
    ]
    return Table(f"{metric} by set", ["Score", *_rows(runs)], [rows])


def summary_table(
    runs: Sequence[Metrics], scores: Mapping[str, str], published: Mapping[str, Published]
) -> Table:
    """`published` goes by our names, and is empty where nothing can be compared."""
    ours = scores.values()
    header, columns = ["Score"], [list(scores)]
    if any(run.tuned for run in runs):
        header.append("Chosen on validation")
        columns.append([_chosen(runs, score) for score in ours])
    labels = len(header)
    for at, group in enumerate((NEAR, FAR)):
        if group in runs[0].ood_groups:
            header.append(f"{group} AUROC")
            columns.append([_cell(runs, score, group, "auroc") for score in ours])
            if published:
                header.append("published")
                columns.append([f"{published[s][at]:.2f}" if s in published else MISSING for s in ours])
    title = f"The table in short. The accuracy is {population_text([run.accuracy for run in runs])}"
    if theirs := next(iter(published.values()), None):
        title += f"; published, {theirs[2]:.2f}"
    return Table(title, header, [[list(row) for row in zip(*columns, strict=True)]], labels)


def _rows(runs: Sequence[Metrics]) -> list[str]:
    return [row for group, sets in runs[0].ood_groups.items() for row in (*sets, group)]


def _cell(runs: Sequence[Metrics], score: str, row: str, metric: str) -> str:
    if metric == "accuracy":
        return population_text([run.accuracy for run in runs])
    return population_text([run.detections[score, (ID, row)].figure(metric) for run in runs])


def _chosen(runs: Sequence[Metrics], score: str) -> str:
    """Each key with its value, or with each run's where they differ."""
    searched = score.partition("+")[0]
    choices = [run.tuned[searched].settings if searched in run.tuned else {} for run in runs]
    words = []
    for key in dict.fromkeys(key for choice in choices for key in choice):
        values = [str(choice.get(key, MISSING)) for choice in choices]
        words.append(f"{key}={'/'.join(values) if len(set(values)) > 1 else values[0]}")
    return " ".join(words)
