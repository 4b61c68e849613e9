"""From a network's scores to a run's results: thresholds, metrics and their files."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import Tensor

from fastood.data.sources import Sources
from fastood.data.splits import Splits, Subset
from fastood.detector.calibration import Calibration, gate_columns
from fastood.detector.inputs import input_batches, unrelated_images
from fastood.detector.thresholds import Thresholds
from fastood.evaluation.evaluator import MARGIN_SCORES, Evaluator, Gates, Scores
from fastood.evaluation.metrics import ID, angular_separability, group_rows, mean_rows, metric_rows
from fastood.evaluation.store import FeatureStore
from fastood.models.classifier import Classifier
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.scores.registry import AUTO, IDENTITY_COLUMNS
from fastood.system.files import FORMAT, write_json, write_npz
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import write_tensors
from fastood.workflows.start import model_card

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
    """With a `run`, features are kept in it, and its statistics are used again."""
    classifier.to(sources.device)
    store = FeatureStore(
        classifier, splits, recipe.eval.batch_size, sources, ranks, run.features if run else None
    )

    def stand_ins(batch_size: int) -> Iterator[Tensor]:
        steps = model_card(recipe, splits).preprocessing
        return input_batches(unrelated_images(), steps, batch_size, sources.device)

    gates = Gates(recipe.detector.score, recipe.detector.domain_score, stand_ins)
    return Evaluator(store, classes, recipe.eval, gates).run(run.statistics_file if run else None)


def summarise(recipe: Recipe, splits: Splits, scores: Scores, warnings: list[str]) -> dict[str, Any]:
    """What metrics.json holds."""
    table, detector, calibration = scores.test, recipe.detector, _calibration(recipe, scores)
    thresholds = calibration.thresholds(detector.accept, detector.reject)
    groups = group_rows(table["set"], recipe.data.ood, recipe.seed if recipe.eval.balance_true_ood else None)
    known, cos = groups[ID], table["cos"]
    settings = recipe.model_dump(mode="json", include={"eval", "detector"})
    if detector.score == AUTO and scores.score not in recipe.eval.scores:
        settings["eval"]["scores"].append(scores.score)
    trapezoid = recipe.eval.aupr == "trapezoid"
    rows = metric_rows({name: table[name] for name in settings["eval"]["scores"]}, groups, trapezoid)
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
        "confusion": verdict_counts(
            thresholds, gate_columns(table, scores.score, detector.domain_score), groups
        ),
        "detector": {
            "score": scores.score,
            "domain_score": detector.domain_score,
            **asdict(thresholds),
            "temperature": scores.temperature,
            "acceptance": calibration.acceptance(thresholds),
            "forecast": scores.forecast,
        },
        "sets": {
            name: {"count": sum(map(len, parts)), "fingerprint": _fingerprint(parts)}
            for name, parts in splits.test_sets.items()
        },
        "settings": settings,
        "warnings": warnings,
    }


def verdict_counts(
    thresholds: Thresholds, gates: np.ndarray, groups: Mapping[str, np.ndarray]
) -> dict[str, dict[str, int]]:
    verdicts = np.array(thresholds.verdicts(*gates.T))
    counts = {name: Counter(verdicts[rows].tolist()) for name, rows in groups.items() if thresholds.choices}
    return {name: {each: own[each] for each in thresholds.choices} for name, own in counts.items()}


def save_results(run: Run, recipe: Recipe, scores: Scores, metrics: dict[str, Any]) -> None:
    evaluation, gates = metrics["settings"]["eval"], [scores.score, *recipe.detector.named_scores()]
    facts = {"eval": evaluation, "plugins": recipe.plugins, "tuned": scores.tuned}
    facts["bank"] = [file.name for file in scores.bank_files]
    with run.replacing_results() as new:
        write_npz(
            new.scores_file, {name: scores.test[name] for name in (*IDENTITY_COLUMNS, *evaluation["scores"])}
        )
        write_npz(new.margins_file, {name: scores.test[name] for name in (*MARGIN_SCORES, *gates)})
        write_npz(new.calibration_file, asdict(_calibration(recipe, scores)))
        if scores.statistics:
            write_tensors(new.statistics_file, *scores.statistics)
        if scores.fitted:
            write_tensors(new.fitted_file, scores.fitted, {})
        write_json(new.detector_file, {"format": FORMAT, **metrics["detector"], **facts})
        write_json(new.metrics_file, metrics)


def _calibration(recipe: Recipe, scores: Scores) -> Calibration:
    tables = scores.validation, scores.unrelated
    return Calibration(*(gate_columns(table, scores.score, recipe.detector.domain_score) for table in tables))


def _fingerprint(parts: list[Subset]) -> str:
    return hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
