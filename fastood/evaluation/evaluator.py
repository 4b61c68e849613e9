"""A network's scores on every set. Every rank takes part, and the first gets the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.splits import Subset
from fastood.evaluation.choosing import CANDIDATES, forecast, left_out_trials
from fastood.evaluation.fitting import labelled_features, pass_over_training
from fastood.evaluation.probability import class_temperature
from fastood.evaluation.store import FeatureStore
from fastood.evaluation.tuning import Tuner
from fastood.models.single_pass import Activations
from fastood.scores.registry import (
    AUTO,
    fitted_on,
    needs_early_features,
    needs_perturbation,
    needs_training_images,
)
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from fastood.scores.settings import EvalSettings
from fastood.system.errors import TrainingError

MARGIN_SCORES = ("cos", "l2_margin")  # Always computed, for the angular margin.
# Columns of one length: the identity columns, then one for each score.
ScoreTable = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Evaluation:
    scorer: Scorer  # Fitted.
    score: str  # The verdict's, as `auto` has chosen it.
    test: ScoreTable
    validation: ScoreTable  # The gates' scores, as is `unrelated`.
    unrelated: ScoreTable
    temperature: float | None  # Of the class probabilities.
    forecast: dict[str, Any] | None
    choices: dict[str, dict[str, Any]]  # What the search found, by score.


class Evaluator:
    """`store` has the network and the sets. `classes` names the network's logits.

    `score` and `domain_score` are behind a verdict. `stand_ins` gives batches of unrelated images of a given
    size, for data that has none.
    """

    def __init__(
        self,
        store: FeatureStore,
        classes: Sequence[str],
        settings: EvalSettings,
        score: str,
        domain_score: str | None,
        stand_ins: Callable[[int], Iterable[Tensor]],
    ) -> None:
        self.store, self.splits, self.classes = store, store.splits, list(classes)
        self.settings, self._stand_ins, self._chooses = settings, stand_ins, score == AUTO
        self.candidates = self._candidates() if self._chooses else [score]
        self._domain = [domain_score] if domain_score else []
        names = (*settings.scores, *self.candidates, *self._domain, *MARGIN_SCORES)
        self.scorer = Scorer(names, store.classifier.head, settings, store.device)

    def run(self, statistics_file: Path | None) -> Evaluation:
        """`statistics_file` may have an earlier evaluation's. The other ranks get empty scores."""
        store, splits, names = self.store, self.splits, [*self.candidates, *self._domain]
        leaves_out = self._chooses and not splits.val_ood and bool(len(splits.train))
        training, statistics = pass_over_training(
            store, self.scorer.names, self.settings, self.classes, statistics_file, read_again=leaves_out
        )
        held: list[Activations] = []
        # A search may change ODIN's step, and then there is no use in taking it now.
        step = None if self.settings.tune else self.scorer.odin_step(names)
        store.visit("validation", splits.validation, held.append, step)
        validation = labelled_features(splits, splits.validation, self.classes, lambda: held)
        choices = self._fit(KnownImages(training, validation, splits.seed, statistics), held)

        if self.scorer.odin_step(names) == step:
            known = _joined([self.scorer.score(each, names) for each in held], names)
        else:
            known = self._table("validation", splits.validation, names)
        expected = self._forecast(known, training if leaves_out else None, validation)
        score = expected["score"] if expected else self.candidates[0]

        gates = [score, *self._domain]
        reported = list(dict.fromkeys([*self.settings.scores, *gates, *MARGIN_SCORES]))
        parts = [
            part
            for name, subsets in splits.test_sets.items()
            for subset in subsets
            for part in self._score(name, subset, reported)
        ]
        return Evaluation(
            scorer=self.scorer,
            score=score,
            test=_joined(parts, parts[0] if parts else ()),
            validation=known,
            unrelated=self._unrelated(gates),
            temperature=class_temperature(store.classifier, *_all_rows(validation)) if held else None,
            forecast=expected,
            choices=choices,
        )

    def _fit(self, known: KnownImages, validation: list[Activations]) -> dict[str, dict[str, Any]]:
        """Returns what the search of the settings found."""
        choices: dict[str, dict[str, Any]] = {}
        if self.settings.tune:  # New kinds say nothing of the domain gate's settings.
            self.scorer, choices = Tuner(self.store, self.scorer, known, validation).run(spared=self._domain)

        def fit() -> None:  # It returns nothing, since that would be sent to every rank.
            self.scorer.fit(known)

        self.store.ranks.on_first(fit)
        return choices

    def _candidates(self) -> list[str]:
        """Only those that the last layer's saved features give."""
        return [
            name
            for name in dict.fromkeys([*CANDIDATES, *self.settings.scores])
            if not (needs_perturbation([name]) or needs_early_features([name]))
            and (len(self.splits.train) or not needs_training_images([name]))
            and (len(self.splits.validation) or not fitted_on([name], "validation"))
        ]

    def _forecast(
        self, known: ScoreTable, training: LabelledFeatures | None, validation: LabelledFeatures
    ) -> dict[str, Any] | None:
        names, splits = self.candidates, self.splits
        novel = [self._table(title, subset, names) for title, subset in splits.val_ood.items()]

        def compute() -> dict[str, Any] | None:
            if novel:
                return forecast([({name: known[name] for name in names}, each) for each in novel], "val_ood")
            trials = training and list(
                left_out_trials(self.scorer, names, training, _all_rows(validation), splits.seed)
            )
            return forecast(trials, "left_out") if trials else None

        return self.store.ranks.on_first(compute) if validation.count else None

    def _unrelated(self, names: Sequence[str]) -> ScoreTable:
        if self.splits.calibration:
            return self._table("outliers", self.splits.calibration, names)
        store, step = self.store, self.scorer.odin_step(names)
        batches = self._stand_ins(store.crops.batch_size) if self._domain and store.ranks.first else ()
        return _joined(
            [self.scorer.score(store.single_pass(images, step), names) for images in batches], names
        )

    def _table(self, title: str, subset: Subset, names: Sequence[str]) -> ScoreTable:
        return _joined(self._score(title, subset, names), names)

    def _score(self, title: str, subset: Subset, names: Sequence[str]) -> list[ScoreTable]:
        """A table for each stretch."""
        parts: list[ScoreTable] = []
        classes = np.array(self.classes)

        def add(activations: Activations) -> None:
            start, count = sum(len(part["set"]) for part in parts), len(activations["features"])
            stretch = Subset(subset.beton, subset.indices[start : start + count])
            scores = self.scorer.score(activations, names)
            _check_finite(scores, title, activations["features"])
            identity = {
                "set": np.full(count, title),
                "file": np.full(count, str(subset.beton.path)),
                "index": stretch.indices,
                "name": stretch.source_names,
                "label": stretch.class_names,
                "prediction": classes[self.store.classifier.classify(activations["features"]).numpy()],
            }
            parts.append(identity | scores)

        self.store.visit(title, subset, add, self.scorer.odin_step(names))
        return parts


def _joined(parts: Sequence[ScoreTable], columns: Iterable[str]) -> ScoreTable:
    return {
        name: np.concatenate([part[name] for part in parts]) if parts else np.empty(0) for name in columns
    }


def _all_rows(images: LabelledFeatures) -> tuple[Tensor, Tensor]:
    parts = list(images.stretches())
    return torch.cat([each["features"] for each, _ in parts]), torch.cat([labels for _, labels in parts])


def _check_finite(scores: ScoreTable, title: str, features: Tensor) -> None:
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        cause = "The model's outputs have overflowed: train with a lower optim.lr."
        if len(failed) < len(scores) and features.isfinite().all():
            cause = "The features are finite, so check its formula and its settings."
        raise TrainingError(f"The score {failed[0]} is not finite on set {title!r}. {cause}")
