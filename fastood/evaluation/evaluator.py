"""A network's scores on every set. Every rank takes part, and the first gets the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fastood.data.splits import Subset
from fastood.evaluation.fitting import TrainingPass, labelled_features
from fastood.evaluation.store import FeatureStore
from fastood.evaluation.tuning import Tuner
from fastood.models.single_pass import Activations
from fastood.scores.registry import find_score, fitted_on, needs_perturbation, parts_of
from fastood.scores.scorer import LabelledFeatures, Scorer
from fastood.scores.settings import EvalSettings
from fastood.system.errors import TrainingError

MARGIN_SCORES = ("cos", "l2_margin")  # Always computed, for the angular margin.
# Columns of one length: the identity columns, then one for each score.
ScoreTable = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scores:
    test: ScoreTable
    validation: np.ndarray  # The verdict's score, as is `calibration`.
    calibration: np.ndarray
    fitted: dict[str, Tensor]  # What the scores have fitted for themselves.
    choices: dict[str, dict[str, Any]]  # What the search found, by score.
    tuned: dict[str, dict[str, Any]]  # The keys in which each score then departs from the recipe.
    bank_files: list[Path]


class Evaluator:
    """`store` has the network and the sets. `classes` names the network's logits."""

    def __init__(
        self, store: FeatureStore, classes: Sequence[str], settings: EvalSettings, verdict_score: str
    ) -> None:
        self.store, self.splits, self.classes = store, store.splits, list(classes)
        self.settings, self.verdict_score = settings, verdict_score
        names = (*settings.scores, verdict_score, *MARGIN_SCORES)
        self.scorer = Scorer(names, store.classifier.head, settings, store.device)
        self._validation: list[Activations] = []  # Held if it is read more than once.

    def run(self, statistics_file: Path | None) -> Scores:
        """Statistics are kept in `statistics_file`. The other ranks get empty scores."""
        scorer, training = self.scorer, TrainingPass(self.store, self.scorer, self.classes, statistics_file)
        training.run()
        holds_validation = self.settings.tune or bool(fitted_on(scorer.names, "validation"))
        if holds_validation:
            self.store.visit("validation", self.splits.validation, self._validation.append)

        def fit(*names: str) -> None:
            for name in (name for name in names if find_score(name).fit):
                on_training = find_score(name).fit_on == "training"
                images = training.features if on_training else self._validation_features()
                scorer.fit(name, images, self.splits.seed)

        choices = Tuner(self.store, scorer, self._validation, fit).run() if self.settings.tune else {}
        self.store.ranks.on_first(lambda: fit(*parts_of(scorer.names)))
        parts = [
            part
            for name, subsets in self.splits.test_sets.items()
            for subset in subsets
            for part in self._score(name, subset, scorer.names)
        ]
        table = {column: np.concatenate([part[column] for part in parts]) for column in (parts or [{}])[0]}
        if holds_validation and not needs_perturbation([self.verdict_score]):
            validation = self._verdict_column(
                [scorer(each, [self.verdict_score]) for each in self._validation]
            )
        else:
            validation = self._verdict_scores("validation", self.splits.validation)
        calibration = self._verdict_scores("outliers", self.splits.calibration)
        return Scores(
            table, validation, calibration, scorer.fitted, choices, scorer.tuned, training.bank_files
        )

    def _validation_features(self) -> LabelledFeatures:
        return labelled_features(self.splits, self.splits.validation, self.classes, lambda: self._validation)

    def _verdict_scores(self, title: str, subset: Subset | None) -> np.ndarray:
        return self._verdict_column(self._score(title, subset, [self.verdict_score]) if subset else [])

    def _verdict_column(self, parts: list[ScoreTable]) -> np.ndarray:
        return np.concatenate([np.empty(0), *(part[self.verdict_score] for part in parts)])

    def _score(self, title: str, subset: Subset, names: Sequence[str]) -> list[ScoreTable]:
        """A table for each stretch."""
        parts: list[ScoreTable] = []
        classes = np.array(self.classes)

        def add(activations: Activations) -> None:
            start, count = sum(len(part["set"]) for part in parts), len(activations["features"])
            stretch = Subset(subset.beton, subset.indices[start : start + count])
            scores = self.scorer(activations, names)
            _check_finite(scores, title, activations["features"])
            identity = {
                "set": np.full(count, title),
                "file": np.full(count, str(subset.beton.path)),
                "index": stretch.indices,
                "label": stretch.class_names,
                "prediction": classes[self.store.classifier.classify(activations["features"]).numpy()],
            }
            parts.append(identity | scores)

        self.store.visit(title, subset, add, self.scorer.odin_step(names))
        return parts


def _check_finite(scores: ScoreTable, title: str, features: Tensor) -> None:
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        cause = "The model's outputs have overflowed: train with a lower optim.lr."
        if len(failed) < len(scores) and features.isfinite().all():
            cause = "The features are finite, so check its formula and its settings."
        raise TrainingError(f"The score {failed[0]} is not finite on set {title!r}. {cause}")
