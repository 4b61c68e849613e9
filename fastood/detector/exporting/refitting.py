"""A detector's scores and thresholds, fitted again on the features of its quantised network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.sources import Sources, Streamed
from fastood.detector.predictor import Predictor
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.results import evaluator_for
from fastood.metrics.thresholds import GATE_KEYS, Thresholds, gate_columns
from fastood.models.single_pass import Activations
from fastood.runs.folder import Run
from fastood.runs.splitting import own_splits
from fastood.scores.registry import extra_activations
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.ranks import Ranks

RANGE_IMAGES = 64
Network = Callable[[Tensor], Activations]  # From normalised images.


@dataclass(frozen=True)
class Rule:
    """All of a detector that follows its network."""

    scorer: Scorer
    thresholds: Thresholds
    temperature: float | None


class _OneAtATime:
    """As a `SinglePass`. A quantised transformer takes its ranges from the whole batch."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def forward(self, images: Tensor, odin: None = None, nudge: bool = False) -> Activations:
        rows = [self._network(each) for each in images.split(1)]
        return {name: torch.cat([each[name] for each in rows]) for name in rows[0]}

    __call__ = forward


class Refitting:
    """It needs the run's betons, and says so before any work."""

    def __init__(self, detector: Predictor) -> None:
        self._detector, self._run = detector, Run(detector.folder)
        self._recipe, self._kept = self._run.recipe(), self._run.calibration()
        if len(self._kept.known) and not len(self._kept.labels) and self._run.detector().get("calibrated"):
            raise InputError(
                "--int8 sets the thresholds on the run's own images, which would undo those of "
                "`fastood calibrate --known`. Add its images to the class folders and build again with "
                "--from, or do without --int8."
            )
        try:
            self._splits = own_splits(self._run, detector.preprocessing)
        except InputError as error:
            raise InputError(
                f"--int8 needs the run's images, to set the thresholds again. {error} The `fastood build` "
                "that made a run writes its data/ again."
            ) from None

    @cached_property
    def some_images(self) -> Tensor:
        """Known ones, normalised."""
        subset = self._splits.train if len(self._splits.train) else self._splits.threshold_images
        spread = subset.indices[:: max(1, len(subset) // RANGE_IMAGES)][:RANGE_IMAGES]
        batches = self._store(None).crops.batches(Streamed(subset.beton, torch.device("cpu")), spread)
        return torch.cat([each.images.clone() for each in batches]).contiguous()

    def rule_for(self, network: Network) -> tuple[Rule, dict[str, Any]]:
        """Also gives how often it agrees with the detector on the test images, which it was not fitted on."""
        detector, gates = self._detector, self._detector.gates
        store = self._store(None)
        store.single_pass = _OneAtATime(network)  # type: ignore[assignment]
        tuned = {
            key: value for name in gates for key, value in detector.scorer.state.tuned.get(name, {}).items()
        }
        settings = detector.scorer.settings.model_copy(update=tuned | {"scores": gates[:1], "tune": False})
        asked = self._run.metrics()["settings"]["detector"]
        own_gates = self._recipe.detector.model_copy(update=dict(zip(GATE_KEYS, gates, strict=True)))
        recipe = self._recipe.model_copy(update={"eval": settings, "detector": own_gates})
        evaluator = evaluator_for(recipe, store, detector.classes, detector.scorer.state.method_state)
        evaluation = evaluator.run(None)
        calibration = evaluation.calibration
        if len(self._kept.unrelated) != len(calibration.unrelated):  # Those images are not in the run.
            calibration = replace(calibration, unrelated=self._kept.unrelated)
        thresholds = calibration.thresholds(asked["accept"], asked["reject"])
        verdicts, classes = self._own_answers()
        agreement = {
            "images": len(verdicts),
            "verdicts": float(np.mean(verdicts == thresholds.verdicts(*evaluation.test_gates.T))),
            "classes": float(np.mean(classes == evaluation.test["prediction"])),
        }
        return Rule(evaluation.scorer, thresholds, evaluation.temperature), agreement

    def _own_answers(self) -> tuple[np.ndarray, np.ndarray]:
        detector, store = self._detector, self._store(self._run)
        verdicts, labels = [], []

        def add(activations: Activations) -> None:
            table = detector.scorer.score(activations, detector.gates)
            verdicts.extend(detector.thresholds.verdicts(*gate_columns(table, detector.gates).T))
            labels.extend(detector.class_outputs(activations["features"]).argmax(1).tolist())

        for name, subsets in self._splits.test_sets.items():
            for subset in subsets:
                store.visit(name, subset, add, keep=False)
        return np.array(verdicts), np.array(detector.classes)[labels]

    def _store(self, run: Run | None) -> FeatureStore:
        extras = extra_activations(self._detector.gates)
        sources, folder = Sources(torch.device("cpu")), run.features if run else None
        classifier, mirror = self._detector.network, self._detector.scorer.settings.mirror
        return FeatureStore(classifier, self._splits, None, sources, Ranks(), folder, extras, mirror)
