"""From a network's scores to a run's results: thresholds, metrics and their files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.subset import joint_fingerprint
from fastood.evaluation.evaluator import MARGIN_SCORES, Evaluation, Evaluator
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.kept_thresholds import Kept
from fastood.evaluation.kernel_evaluator import KernelEvaluator
from fastood.metrics.calibration import Calibration, checked_acceptance
from fastood.metrics.ood import ID, JUDGED, angular_separability, group_rows, mean_rows, metric_rows
from fastood.metrics.thresholds import GATE_KEYS, KNOWN, Thresholds
from fastood.models.classifier import Classifier
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.runs.examples import Examples
from fastood.runs.folder import Run
from fastood.runs.plugins import method_state
from fastood.scores.registry import AUTO, IDENTITY_COLUMNS, extra_activations, needs_kernel_head
from fastood.scores.scorer import MethodState
from fastood.system.files import FORMAT, write_json, write_npz
from fastood.system.ranks import Ranks

METRICS_FORMAT = 1  # Users' programs read metrics.json, so its version moves only with its own layout.


def scoring_store(
    recipe: Recipe, splits: Splits, classifier: Classifier, sources: Sources, ranks: Ranks, run: Run | None
) -> FeatureStore:
    """The activations that the recipe's scores need. With a `run`, they are kept in it."""
    folder, extras = run.features if run else None, extra_activations(used_scores(recipe))
    mirror, fastest = recipe.eval.mirror, recipe.runtime.precision == "fastest"
    batch_size = recipe.eval.batch_size
    return FeatureStore(classifier, splits, batch_size, sources, ranks, folder, extras, mirror, fastest)


def without_mirror(recipe: Recipe) -> Recipe:
    """For the features that a head is trained on: `fastood eval` may change eval.mirror afterwards."""
    return recipe.model_copy(update={"eval": recipe.eval.model_copy(update={"mirror": False})})


def score_sets(
    recipe: Recipe,
    splits: Splits,
    classifier: Classifier,
    classes: Sequence[str],
    sources: Sources,
    ranks: Ranks,
    run: Run | None,
) -> Evaluation:
    """With a `run`, features are kept in it, and its statistics are used again."""
    classifier.to(sources.device)
    store = scoring_store(recipe, splits, classifier, sources, ranks, run)
    # Only the first rank can read the run's folder.
    state = ranks.on_first(partial(method_state, run, classifier.head, used_scores(recipe)))
    return evaluator_for(recipe, store, classes, state).run(run.statistics_file if run else None)


def evaluator_for(
    recipe: Recipe, store: FeatureStore, classes: Sequence[str], state: MethodState | None
) -> Evaluator:
    kind = KernelEvaluator if needs_kernel_head(used_scores(recipe)) else Evaluator
    return kind(recipe, store, classes, state)


def summarise(
    recipe: Recipe, splits: Splits, evaluation: Evaluation, warnings: list[str], kept: Kept
) -> dict[str, Any]:
    """What metrics.json holds."""
    table, detector, score = evaluation.test, recipe.detector, evaluation.gates[0]
    calibration = kept.laid_over(evaluation.calibration)
    thresholds = kept.thresholds or calibration.thresholds(detector.accept, detector.reject)
    groups = group_rows(table["set"], recipe.data.ood, recipe.seed if recipe.eval.balance_true_ood else None)
    known, cos = groups[ID], table["cos"]
    settings = recipe.model_dump(mode="json", include={"eval", "detector"})
    if detector.score == AUTO and score not in recipe.eval.scores:
        settings["eval"]["scores"].append(score)
    trapezoid = recipe.eval.aupr == "trapezoid"
    rows = metric_rows({name: table[name] for name in settings["eval"]["scores"]}, groups, trapezoid)
    confusion = verdict_counts(thresholds, evaluation.test_gates, groups, evaluation.is_judged)
    tested = splits.groups(*splits.test_sets[ID])[evaluation.is_judged[known]]
    metadata: dict[str, Any] = dict(zip(GATE_KEYS, evaluation.gates, strict=True)) | kept.metadata
    metadata |= {"temperature": evaluation.temperature, "test_objects": len(np.unique(tested))}
    metadata["forecast"] = None if metadata.get("other_known_images") else evaluation.forecast
    metadata |= threshold_metadata(thresholds, calibration, confusion, metadata, evaluation.is_judged)
    return {
        "format": METRICS_FORMAT,
        "accuracy": float(np.mean(table["label"][known] == table["prediction"][known])),
        "classes": splits.classes,
        "rows": rows,
        "ood_groups": {group: list(sets) for group, sets in recipe.data.ood_groups.items()},
        "means": mean_rows(rows, recipe.data.ood_groups),
        "tuned": evaluation.choices,
        "separability": {
            name: angular_separability(cos[known], cos[rows]) for name, rows in groups.items() if name != ID
        },
        "confusion": confusion,
        "detector": metadata,
        "sets": {
            name: {"count": sum(map(len, parts)), "fingerprint": joint_fingerprint(parts)}
            for name, parts in splits.test_sets.items()
        },
        "copies": {} if recipe.data.keep_copies else dict(splits.copy_counts),
        "settings": settings,
        "doubtful": evaluation.doubtful,
        "warnings": warnings + evaluation.warnings,
    }


def threshold_metadata(
    thresholds: Thresholds,
    calibration: Calibration,
    confusion: Mapping[str, Mapping[str, int]],
    detector: Mapping[str, Any],
    is_judged: np.ndarray,
) -> dict[str, Any]:
    """The thresholds and what to expect of them. `detector` has the rest of that entry of metrics.json."""
    acceptance = calibration.acceptance(thresholds)
    # The test images say nothing of the camera or the site that `calibrate --known` was for.
    if acceptance and not detector.get("other_known_images"):
        images = sum(confusion[ID].values())
        acceptance["from_test"] = not is_judged.all()
        acceptance = checked_acceptance(
            acceptance, confusion[ID][KNOWN], images, detector.get("test_objects", images)
        )
    return asdict(thresholds) | {
        # The paper's name for the domain threshold, where both gates have one score.
        "lower": thresholds.domain if detector["score"] == detector["domain_score"] else None,
        "findings": list(map(asdict, thresholds.findings)),
        "acceptance": acceptance,
    }


def verdict_counts(
    thresholds: Thresholds, gates: np.ndarray, groups: Mapping[str, np.ndarray], is_judged: np.ndarray
) -> dict[str, dict[str, int]]:
    if not thresholds.choices:
        return {}
    verdicts = np.array(thresholds.verdicts(*gates.T))
    counts = {name: Counter(verdicts[rows[is_judged[rows]]].tolist()) for name, rows in groups.items()}
    return {name: {each: own[each] for each in thresholds.choices} for name, own in counts.items()}


def save_results(
    run: Run, recipe: Recipe, evaluation: Evaluation, examples: Examples, metrics: dict[str, Any], kept: Kept
) -> None:
    settings, table = metrics["settings"]["eval"], evaluation.test
    margins = {name: table[name] for name in (*MARGIN_SCORES, *evaluation.gates)}
    with run.replacing_results() as new:
        write_npz(new.scores_file, {name: table[name] for name in (*IDENTITY_COLUMNS, *settings["scores"])})
        write_npz(new.margins_file, margins | {JUDGED: evaluation.is_judged})
        write_npz(new.calibration_file, asdict(kept.laid_over(evaluation.calibration)))
        examples.save(new.examples_file)
        metadata = {"eval": settings, "plugins": recipe.plugins, **evaluation.scorer.save(new)}
        write_json(new.detector_file, {"format": FORMAT, **metrics["detector"], **metadata})
        write_json(new.metrics_file, metrics)
