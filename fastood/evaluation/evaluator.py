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
from fastood.evaluation.fitting import NewStatistics, TrainingPass, labelled_features
from fastood.evaluation.probability import class_temperature
from fastood.evaluation.store import FeatureStore
from fastood.evaluation.tuning import Tuner
from fastood.models.single_pass import Activations
from fastood.scores.registry import (
    AUTO,
    find_score,
    fitted_on,
    needs_early_features,
    needs_perturbation,
    needs_training_images,
    parts_of,
)
from fastood.scores.scorer import LabelledFeatures, Scorer
from fastood.scores.settings import EvalSettings
from fastood.system.errors import TrainingError

MARGIN_SCORES = ("cos", "l2_margin")  # Always computed, for the angular margin.
# Columns of one length: the identity columns, then one for each score.
ScoreTable = dict[str, np.ndarray]


@dataclass(frozen=True)
class Gates:
    """The scores behind a verdict. `stand_ins` gives batches of unrelated images, where the data has none."""

    score: str
    domain_score: str | None
    stand_ins: Callable[[int], Iterable[Tensor]]  # By the batch size.


@dataclass(frozen=True, eq=False)
class Scores:
    test: ScoreTable
    score: str  # The verdict's, as `auto` has chosen it.
    validation: ScoreTable  # The gates' scores, as is `unrelated`.
    unrelated: ScoreTable
    temperature: float | None  # Of the class probabilities.
    forecast: dict[str, Any] | None
    fitted: dict[str, Tensor]  # What the scores have fitted for themselves.
    choices: dict[str, dict[str, Any]]  # What the search found, by score.
    tuned: dict[str, dict[str, Any]]  # The keys in which each score then departs from the recipe.
    bank_files: list[Path]
    statistics: NewStatistics | None


class Evaluator:
    """`store` has the network and the sets. `classes` names the network's logits."""

    def __init__(
        self, store: FeatureStore, classes: Sequence[str], settings: EvalSettings, gates: Gates
    ) -> None:
        self.store, self.splits, self.classes = store, store.splits, list(classes)
        self.settings, self.gates = settings, gates
        self.candidates = self._candidates() if gates.score == AUTO else [gates.score]
        self._domain = [gates.domain_score] if gates.domain_score else []
        names = (*settings.scores, *self.candidates, *self._domain, *MARGIN_SCORES)
        self.scorer = Scorer(names, store.classifier.head, settings, store.device)
        store.early = needs_early_features(names)

    def run(self, statistics_file: Path | None) -> Scores:
        """`statistics_file` may have an earlier evaluation's. The other ranks get empty scores."""
        store, splits, scorer = self.store, self.splits, self.scorer
        leaves_out = self.gates.score == AUTO and not splits.val_ood and bool(len(splits.train))
        training = TrainingPass(store, scorer, self.classes, statistics_file)
        training.run(read_again=leaves_out)
        held: list[Activations] = []
        # A search may change ODIN's step, and then there is no use in taking it now.
        step = None if self.settings.tune else scorer.odin_step([*self.candidates, *self._domain])
        store.visit("validation", splits.validation, held.append, step)
        validation = labelled_features(splits, splits.validation, self.classes, lambda: held)

        def fit(*names: str) -> None:
            for name in (name for name in names if find_score(name).fit):
                on_training = find_score(name).fit_on == "training"
                scorer.fit(name, training.features if on_training else validation, splits.seed)

        # New kinds say nothing of the domain gate's settings.
        choices = Tuner(store, scorer, held, fit).run(spared=self._domain) if self.settings.tune else {}
        store.ranks.on_first(lambda: fit(*parts_of(scorer.names)))
        names = [*self.candidates, *self._domain]
        if scorer.odin_step(names) == step:
            known = _joined([scorer(each, names) for each in held], names)
        else:
            known = self._table("validation", splits.validation, names)
        expected = self._forecast(known, training.features if leaves_out else None, validation)
        score = expected["score"] if expected else self.candidates[0]

        gates = [score, *self._domain]
        reported = list(dict.fromkeys([*self.settings.scores, *gates, *MARGIN_SCORES]))
        parts = [
            part
            for name, subsets in splits.test_sets.items()
            for subset in subsets
            for part in self._score(name, subset, reported)
        ]
        return Scores(
            test=_joined(parts, parts[0] if parts else ()),
            score=score,
            validation=known,
            unrelated=self._unrelated(gates),
            temperature=class_temperature(store.classifier, *_whole(validation)) if held else None,
            forecast=expected,
            fitted=scorer.fitted,
            choices=choices,
            tuned=scorer.tuned,
            bank_files=training.bank_files,
            statistics=training.new_statistics,
        )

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
                left_out_trials(self.scorer, names, training, _whole(validation), splits.seed)
            )
            return forecast(trials, "left_out") if trials else None

        return self.store.ranks.on_first(compute) if validation.count else None

    def _unrelated(self, names: Sequence[str]) -> ScoreTable:
        if self.splits.calibration:
            return self._table("outliers", self.splits.calibration, names)
        store, step = self.store, self.scorer.odin_step(names)
        batches = self.gates.stand_ins(store.crops.batch_size) if self._domain and store.ranks.first else ()
        return _joined([self.scorer(store.single_pass(images, step), names) for images in batches], names)

    def _table(self, title: str, subset: Subset, names: Sequence[str]) -> ScoreTable:
        return _joined(self._score(title, subset, names), names)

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


def _whole(images: LabelledFeatures) -> tuple[Tensor, Tensor]:
    parts = list(images.stretches())
    return torch.cat([each["features"] for each, _ in parts]), torch.cat([labels for _, labels in parts])


def _check_finite(scores: ScoreTable, title: str, features: Tensor) -> None:
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        cause = "The model's outputs have overflowed: train with a lower optim.lr."
        if len(failed) < len(scores) and features.isfinite().all():
            cause = "The features are finite, so check its formula and its settings."
        raise TrainingError(f"The score {failed[0]} is not finite on set {title!r}. {cause}")
