"""From a network's scores to a run's results: thresholds, metrics and their files."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fastood.data.sources import Sources
from fastood.data.splits import Splits, Subset
from fastood.detector.thresholds import Thresholds
from fastood.evaluation.evaluator import MARGIN_SCORES, Evaluator, Scores
from fastood.evaluation.metrics import ID, angular_separability, group_rows, mean_rows, metric_rows
from fastood.evaluation.store import FeatureStore
from fastood.models.classifier import Classifier
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.scores.registry import IDENTITY_COLUMNS
from fastood.system.files import FORMAT, write_json, write_npz
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import write_tensors

METRICS_FORMAT = 1  # Users' programs read metrics.json, so its version moves only with its own layout.


def score_sets(
    recipe: Recipe,
    splits: Splits,
    classifier: Classifier,
    classes: Sequence[str],
    sources: Sources,
    ranks: Ranks,
    run: Run | None,
) -> Scores:
    """With a `run`, features and statistics are kept in it."""
    classifier.to(sources.device)
    store = FeatureStore(
        classifier, splits, recipe.eval.batch_size, sources, ranks, run.features if run else None
    )
    return Evaluator(store, classes, recipe.eval, recipe.detector.score).run(
        run.statistics_file if run else None
    )


def summarise(recipe: Recipe, splits: Splits, scores: Scores, warnings: list[str]) -> dict[str, Any]:
    """What metrics.json holds."""
    table, detector = scores.test, recipe.detector
    thresholds = Thresholds.fit(scores.validation, scores.calibration, detector.accept, detector.reject)
    groups = group_rows(table["set"], recipe.data.ood, recipe.seed if recipe.eval.balance_true_ood else None)
    known, cos, choices = groups[ID], table["cos"], thresholds.choices
    verdicts = np.array(thresholds.verdicts(table[detector.score]))
    counts = {name: Counter(verdicts[rows].tolist()) for name, rows in groups.items()}
    trapezoid = recipe.eval.aupr == "trapezoid"
    rows = metric_rows({name: table[name] for name in recipe.eval.scores}, groups, trapezoid)
    return {
        "format": METRICS_FORMAT,
        "accuracy": float(np.mean(table["label"][known] == table["prediction"][known])),
        "rows": rows,
        "ood_groups": {group: list(sets) for group, sets in recipe.data.ood_groups.items()},
        "means": mean_rows(rows, recipe.data.ood_groups),
        "tuned": scores.choices,
        "separability": {
            name: angular_separability(cos[known], cos[rows]) for name, rows in groups.items() if name != ID
        },
        "confusion": {name: {each: counts[name][each] for each in choices} for name in groups if choices},
        "detector": {"score": detector.score, **asdict(thresholds)},
        "sets": {
            name: {"count": sum(map(len, parts)), "fingerprint": _fingerprint(parts)}
            for name, parts in splits.test_sets.items()
        },
        "settings": recipe.model_dump(mode="json", include={"eval", "detector"}),
        "warnings": warnings,
    }


def save_results(run: Run, recipe: Recipe, scores: Scores, metrics: dict[str, Any]) -> None:
    columns = {
        run.scores_file: (*IDENTITY_COLUMNS, *recipe.eval.scores),
        run.margins_file: (*MARGIN_SCORES, recipe.detector.score),
    }
    for path, names in columns.items():
        write_npz(path, {name: scores.test[name] for name in names})
    if scores.fitted:
        write_tensors(run.fitted_file, scores.fitted, {})
    settings = {"eval": metrics["settings"]["eval"], "plugins": recipe.plugins}
    settings |= {"tuned": scores.tuned, "bank": [file.name for file in scores.bank_files]}
    write_json(run.detector_file, {"format": FORMAT, **metrics["detector"], **settings})
    write_json(run.metrics_file, metrics)


def _fingerprint(parts: list[Subset]) -> str:
    return hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
