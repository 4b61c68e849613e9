"""A network's scores on every set. Every rank takes part, and the first gets the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.subset import Subset
from fastood.evaluation.choosing import CANDIDATES, Trial, forecast, left_out_trials
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.fitting import labelled_features, pass_over_training
from fastood.evaluation.probability import class_temperature
from fastood.evaluation.tuning import Tuner
from fastood.metrics.calibration import Calibration
from fastood.metrics.ood import ID
from fastood.metrics.thresholds import gate_columns
from fastood.models.single_pass import Activations, OdinStep
from fastood.recipe import Recipe
from fastood.scores.kernel_head import LeftOut
from fastood.scores.registry import (
    AUTO,
    extra_activations,
    fitted_on,
    needs_gradient,
    needs_nudge,
    needs_state,
    needs_training_images,
)
from fastood.scores.scorer import KnownImages, MethodState, Scorer, all_rows
from fastood.system.errors import TrainingError

MARGIN_SCORES = ("cos", "l2_margin")  # Always computed, for the angular margin.
# Columns of one length: the identity columns, then one for each score.
ScoreTable = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Evaluation:
    scorer: Scorer  # Fitted.
    gates: list[str]  # The verdict's score, as `auto` has chosen it, and the domain score.
    test: ScoreTable
    is_judged: np.ndarray  # Of the test images: false for one that had a part in setting the gates.
    # The known images that set the thresholds: the gates' scores, `group`, `label`, `prediction`, and their
    # `row` among the training, the validation and the test images.
    known: ScoreTable
    images: KnownImages
    test_features: Callable[[], Iterable[Activations]]  # Of the known test images, from the run's folder.
    unrelated: ScoreTable  # The gates' scores.
    temperature: float | None  # Of the class probabilities.
    forecast: dict[str, Any] | None
    choices: dict[str, dict[str, Any]]  # What the search found, by score.
    # The rest is the kernel head's.
    left_out: LeftOut | None = None
    doubtful: list[dict[str, Any]] = field(default_factory=list)  # Images whose label it contradicts.
    warnings: list[str] = field(default_factory=list)

    @property
    def test_gates(self) -> np.ndarray:
        return gate_columns(self.test, self.gates)

    @property
    def calibration(self) -> Calibration:
        known, unrelated = (gate_columns(table, self.gates) for table in (self.known, self.unrelated))
        return Calibration(known, unrelated, *(self.known[key] for key in ("group", "label", "prediction")))


class Evaluator:
    """`store` has the network and the sets. `classes` names the network's logits."""

    def __init__(
        self, recipe: Recipe, store: FeatureStore, classes: Sequence[str], method_state: MethodState | None
    ) -> None:
        self.store, self.splits, self.classes = store, store.splits, list(classes)
        score, domain_score = recipe.detector.score, recipe.detector.domain_score
        self.settings, self._chooses = recipe.eval, score == AUTO
        self.candidates = self._candidates() if self._chooses else [score]
        self._domain = [domain_score] if domain_score != score else []  # Or else both gates have one score.
        names = (*self.settings.scores, *self.candidates, *self._domain, *MARGIN_SCORES)
        self.scorer = Scorer(names, store.classifier.head, self.settings, store.device, method_state)
        self._verdict_score = self.candidates[0]
        self._test_features: list[Tensor] = []  # Of the known ones, where some of those set the thresholds.

    def run(self, statistics_file: Path | None) -> Evaluation:
        """`statistics_file` may have an earlier evaluation's. The other ranks get empty scores."""
        store, splits, names = self.store, self.splits, [*self.candidates, *self._domain]
        leaves_out = self._chooses and not splits.val_ood and bool(len(splits.train))
        sample = None
        if fitted_on(self.scorer.names, "sample"):
            chunks = store.collect("known images", splits.sample)
            sample = labelled_features(splits, splits.sample, self.classes, lambda: chunks)
        training, statistics = pass_over_training(
            store, self.scorer.names, self.settings, self.classes, statistics_file, read_again=leaves_out
        )
        # A search may change ODIN's step, and then there is no use in taking it now.
        step = None if self.settings.tune else self.scorer.odin_step(names)
        held = store.collect("validation", splits.validation, step, nudge=needs_nudge(self.scorer.names))
        validation = labelled_features(splits, splits.validation, self.classes, lambda: held)
        images = KnownImages(training, validation, splits.seed, statistics, sample)
        choices = self._fit(images, held)

        validated = self._validation_scores(held, names, step)
        novel = [self._table(title, subset, self.candidates) for title, subset in splits.val_ood.items()]
        if expected := store.ranks.on_first(partial(self._forecast, validated, novel, images, leaves_out)):
            self._verdict_score = expected["score"]
        gates = [self._verdict_score, *(self._domain or [self._verdict_score])]
        reported = list(dict.fromkeys([*self.settings.scores, *gates, *MARGIN_SCORES]))
        parts = []
        for name, subsets in splits.test_sets.items():
            for subset in subsets:
                parts += self._score(name, subset, reported, is_known=name == ID)
        test = _joined(parts, parts[0] if parts else ())
        is_judged = np.ones(sum(len(each) for sets in splits.test_sets.values() for each in sets), bool)
        if not store.ranks.first:
            known, temperature = _no_images(gates), None
        elif self._validates(gates):
            known, temperature = self._from_validation(validated, images, gates)
        else:
            known, temperature = self._from_test(test, gates)
            is_judged[np.flatnonzero(splits.test_sets[ID][0].is_in(splits.threshold_images))] = False
        return Evaluation(
            scorer=self.scorer,
            gates=gates,
            test=test,
            is_judged=is_judged,
            known=known,
            images=images,
            test_features=partial(store.kept, splits.test_sets[ID][0]),
            unrelated=self._unrelated(gates),
            temperature=temperature,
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
        """Only those that the last layer's saved features give. A method's state has seen every class."""
        return [
            name
            for name in dict.fromkeys([*CANDIDATES, *self.settings.scores])
            if not (needs_gradient([name]) or extra_activations([name]) or needs_state([name]))
            and (len(self.splits.train) or not needs_training_images([name]))
            and (len(self.splits.validation) or not fitted_on([name], "validation"))
        ]

    def _validation_scores(
        self, held: list[Activations], names: list[str], step: OdinStep | None
    ) -> ScoreTable:
        if self.scorer.odin_step(names) == step:
            return _joined([self.scorer.score(each, names) for each in held], names)
        return self._table("validation", self.splits.validation, names)

    def _forecast(
        self, validated: ScoreTable, novel: list[ScoreTable], images: KnownImages, leaves_out: bool
    ) -> dict[str, Any] | None:
        """From the sets of `novel` images or, with `leaves_out`, from the known classes in turn."""
        names = self.candidates
        known = {name: validated[name] for name in names}
        if novel and all(map(len, known.values())):
            return forecast([Trial(known, each, np.zeros(len(each[names[0]]))) for each in novel], "val_ood")
        trials = self._left_out_trials(images, leaves_out)
        return forecast(trials, "left_out") if trials else None

    def _left_out_trials(self, images: KnownImages, leaves_out: bool) -> list[Trial]:
        if not (leaves_out and images.validation.count):
            return []
        validation = all_rows(images.validation)
        return list(left_out_trials(self.scorer, self.candidates, images.training, validation, images.seed))

    def _validates(self, gates: list[str]) -> bool:
        """Whether the thresholds can do without test images."""
        return bool(len(self.splits.validation))

    def _from_validation(
        self, validated: ScoreTable, images: KnownImages, gates: list[str]
    ) -> tuple[ScoreTable, float | None]:
        """The images that set the thresholds, and the temperature that suits them."""
        splits = self.splits
        is_fair = ~self._in_sample(splits.validation, gates)
        rows = np.flatnonzero(is_fair if is_fair.any() else ~is_fair)
        features, labels = all_rows(images.validation)
        table, temperature = self._classified(features[rows], labels[rows])
        table |= {"row": len(splits.train) + rows, "group": splits.groups(splits.validation)[rows]}
        return {name: validated[name][rows] for name in gates} | table, temperature

    def _from_test(self, test: ScoreTable, gates: list[str]) -> tuple[ScoreTable, float | None]:
        """The same, of a run without validation images."""
        splits, images = self.splits, self.splits.test_sets[ID][0]
        rows = np.flatnonzero(images.is_in(splits.threshold_images) & ~self._in_sample(images, gates))
        if not len(rows):
            return _no_images(gates), None
        labels = torch.tensor([self.classes.index(name) for name in test["label"][rows]])
        table, temperature = self._classified(torch.cat(self._test_features)[rows], labels)
        table |= {"row": len(splits.train) + rows, "group": splits.groups(images)[rows]}
        return {name: test[name][rows] for name in gates} | table, temperature

    def _in_sample(self, images: Subset, gates: list[str]) -> np.ndarray:
        """A gate that was fitted on an image finds it more familiar than any fresh one."""
        return images.is_in(self.splits.sample) & bool(fitted_on(gates, "sample"))

    def _classified(self, features: Tensor, labels: Tensor) -> tuple[ScoreTable, float | None]:
        classifier = self.store.classifier
        table = self._named(labels, classifier.classify(features))
        return table, class_temperature(classifier, features, labels)

    def _named(self, labels: Tensor, predictions: Tensor) -> ScoreTable:
        classes = np.array(self.classes)
        return {"label": classes[labels.numpy()], "prediction": classes[predictions.numpy()]}

    def _predictions(self, chunk: Subset, features: Tensor, is_known: bool) -> Tensor:
        return self.store.classifier.classify(features)

    def _unrelated(self, names: Sequence[str]) -> ScoreTable:
        if self.splits.calibration:
            return self._table("outliers", self.splits.calibration, names)
        return _joined([], names)

    def _table(self, title: str, subset: Subset, names: Sequence[str]) -> ScoreTable:
        return _joined(self._score(title, subset, names), names)

    def _score(
        self, title: str, subset: Subset, names: Sequence[str], is_known: bool = False
    ) -> list[ScoreTable]:
        """A table for each chunk."""
        parts: list[ScoreTable] = []
        classes = np.array(self.classes)

        def add(activations: Activations) -> None:
            start, count = sum(len(part["set"]) for part in parts), len(activations["features"])
            chunk = Subset(subset.beton, subset.indices[start : start + count])
            scores = self.scorer.score(activations, names)
            _check_finite(scores, title, activations["features"])
            given = self._predictions(chunk, activations["features"], is_known)
            if is_known and not len(self.splits.validation):
                self._test_features.append(activations["features"])
            identity = {
                "set": np.full(count, title),
                "file": np.full(count, str(subset.beton.path)),
                "index": chunk.indices,
                "name": chunk.source_names,
                "label": chunk.class_names,
                "prediction": classes[given.numpy()],
            }
            parts.append(identity | scores)

        self.store.visit(title, subset, add, self.scorer.odin_step(names), nudge=needs_nudge(names))
        return parts


def _joined(parts: Sequence[ScoreTable], columns: Iterable[str]) -> ScoreTable:
    return {
        name: np.concatenate([part[name] for part in parts]) if parts else np.empty(0) for name in columns
    }


def _no_images(gates: list[str]) -> ScoreTable:
    return _joined([], [*gates, "row", "group", "label", "prediction"])


def _check_finite(scores: ScoreTable, title: str, features: Tensor) -> None:
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        cause = "The model's outputs have overflowed: train with a lower optim.lr."
        if len(failed) < len(scores) and features.isfinite().all():
            cause = "The features are finite, so check its formula and its settings."
        raise TrainingError(f"The score {failed[0]} is not finite on set {title!r}. {cause}")
