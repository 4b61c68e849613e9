"""Runs on one of OpenOOD's benchmarks: its own CSV files, and a summary beside its leaderboard."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastood.reporting.layouts import MISSING, Table, spread_text
from fastood.studies.study import Figure

Metrics = Mapping[str, Any]  # A run's metrics.json.
COLUMNS = {
    "FPR@95": "fpr95",
    "AUROC": "auroc",
    "AUPR_IN": "aupr_in",
    "AUPR_OUT": "aupr_out",
    "ACC": "accuracy",
}
NEAR, FAR = "nearood", "farood"
Published = tuple[float, float, float] | None  # Near-OOD AUROC, far-OOD AUROC and accuracy.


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
    groups = {group: at for at, group in enumerate((NEAR, FAR)) if group in runs[0]["ood_groups"]}
    tuned = any(run["tuned"] for run in runs)
    rows = []
    for typed, score in scores.items():
        row, theirs = [typed, *[_chosen(runs, score)] * tuned], published.get(score)
        for group, at in groups.items():
            row.append(_cell(runs, score, group, "auroc"))
            row += [f"{theirs[at]:.2f}" if theirs else MISSING] * bool(published)
        rows.append(row)
    header = ["Score", *["Chosen on validation"] * tuned]
    header += [each for group in groups for each in [f"{group} AUROC", *["published"] * bool(published)]]
    accuracies = [f"; published, {each[2]:.2f}" for each in published.values() if each]
    accuracy = _spread([run["accuracy"] for run in runs]) + "".join(accuracies[:1])
    title = f"The table in short. The accuracy is {accuracy}"
    return Table(title, header, [rows], 1 + tuned)


def _rows(runs: Sequence[Metrics]) -> list[str]:
    return [row for group, sets in runs[0]["ood_groups"].items() for row in (*sets, group)]


def _cell(runs: Sequence[Metrics], score: str, row: str, metric: str) -> str:
    def figure(run: Metrics) -> float:
        rows = {
            (each["score"], each.get("group") or each["novel"]): each
            for each in (*run["rows"], *run["means"])
        }
        return run["accuracy"] if metric == "accuracy" else rows[score, row][metric]

    return _spread(list(map(figure, runs)))


def _spread(values: Sequence[float]) -> str:
    """With the population's deviation, as OpenOOD has it."""
    return spread_text(Figure(tuple(values), population=True))


def _chosen(runs: Sequence[Metrics], score: str) -> str:
    """Each key with its value, or with each run's where they differ."""
    choices = [run["tuned"].get(score.partition("+")[0], {}).get("settings", {}) for run in runs]
    words = []
    for key in dict.fromkeys(key for choice in choices for key in choice):
        values = [str(choice.get(key, MISSING)) for choice in choices]
        words.append(f"{key}={'/'.join(values) if len(set(values)) > 1 else values[0]}")
    return " ".join(words)
