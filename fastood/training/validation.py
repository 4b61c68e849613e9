"""What is measured on the validation images after an epoch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastood.data.batches import TrainingBatches
from fastood.data.subset import Subset
from fastood.metrics.ood import angular_separability, detection_metrics
from fastood.models.single_pass import evaluation_batch_size
from fastood.recipe import Recipe
from fastood.scores.registry import is_registered, needs_only_the_network
from fastood.scores.scorer import Scorer
from fastood.training.frozen import FeatureBatches
from fastood.training.step import Stepper

NOVEL_SHARE = 0.05  # Of a run's time, the most that the novel sets take by default.
START_SECONDS = 5.0  # What even the shortest run takes outside its training.

Columns = dict[str, np.ndarray]  # A value for each image of a set.


def followed_scores(recipe: Recipe) -> list[str]:
    """The scores that can be measured as training goes. The first one chooses for optim.keep=auroc."""
    names = dict.fromkeys([recipe.detector.score, *recipe.eval.scores])
    return [name for name in names if is_registered(name) and needs_only_the_network(name)] or ["msp"]


@dataclass(frozen=True)
class Validation:
    figures: dict[str, float]  # By their tags in TensorBoard, below `validation/`.
    auroc: float | None  # Of the first score: the unweighted mean over the novel sets, if they were measured.

    @property
    def accuracy(self) -> float:
        return self.figures["accuracy"]


class Budget:
    """Says when the novel sets can be measured within their share of the time."""

    def __init__(self, clock: Callable[[], float] = perf_counter) -> None:
        self._clock, self._began, self.spent = clock, clock(), 0.0

    def allows(self, seconds: float, progress: float) -> bool:
        """The last epoch is always measured, so its time is put aside as the run goes."""
        elapsed = START_SECONDS + self._clock() - self._began
        return self.spent + seconds * (1 + progress) <= NOVEL_SHARE * elapsed


class Validator:
    """Each rank takes its share of the images, in the precision of training."""

    def __init__(self, recipe: Recipe, batches: TrainingBatches | FeatureBatches, stepper: Stepper) -> None:
        splits, self._ranks = batches.sampler.splits, stepper.ranks
        self._stepper, self._settings = stepper, recipe.eval
        self.count, self._every = len(splits.validation), recipe.eval.every
        if self._every is None and recipe.optim.keep == "auroc":
            self._every = 1
        size = recipe.eval.batch_size or evaluation_batch_size(
            splits.input_shape, len(splits.classes), stepper.device
        )

        def inputs_of(images: Subset) -> Callable[[], Iterable[Tensor]]:
            return batches.evaluation_inputs(images, self._own_share(images), size)

        labels = splits.targets(splits.validation)[self._own_share(splits.validation)]
        self._labels, self._known = torch.from_numpy(labels).to(stepper.device), inputs_of(splits.validation)
        novel = splits.val_ood if self.count and self._every != 0 else {}
        self._novel = {name: inputs_of(images) for name, images in novel.items()}
        self._novel_count = sum(map(len, novel.values()))
        self.scores = followed_scores(recipe) if novel else []
        self._budget = Budget()

    def measure(self, epoch: int, epochs: int) -> Validation:
        """`epoch` counts from 1. Every rank gets the same figures."""
        self._stepper.share_buffers()
        head, state = self._stepper.result.head, self._stepper.method_state
        scorer = Scorer([*self.scores, "cos"], head, self._settings, self._stepper.device, lambda: state)
        began = perf_counter()
        known = self._columns(scorer, self._known, self._labels)
        figures = {"accuracy": known["(right)"].mean(), "loss": known["(loss)"].mean()}
        figures["angular_margin"] = np.arccos(known["cos"]).mean()
        expected_seconds = (perf_counter() - began) * self._novel_count / self.count
        if self._novel and self._is_due(epoch, epochs, expected_seconds):
            began = perf_counter()
            for name, inputs in self._novel.items():
                figures |= self._detection(name, known, self._columns(scorer, inputs, None))
            self._budget.spent += perf_counter() - began
        tags = [f"auroc/{name}/{self.scores[0]}" for name in self._novel]
        auroc = fmean(figures[tag] for tag in tags) if tags and set(tags) <= figures.keys() else None
        return Validation({tag: float(value) for tag, value in figures.items()}, auroc)

    def _own_share(self, images: Subset) -> np.ndarray:
        return np.array_split(np.arange(len(images)), self._ranks.size)[self._ranks.rank]

    def _is_due(self, epoch: int, epochs: int, expected_seconds: float) -> bool:
        if epoch == epochs:
            return True
        if self._every:
            return epoch % self._every == 0
        return self._ranks.gather(self._budget.allows(expected_seconds, epoch / epochs))[0]

    def _columns(
        self, scorer: Scorer, inputs: Callable[[], Iterable[Tensor]], labels: Tensor | None
    ) -> Columns:
        """Each score, and with `labels` also `(right)` and `(loss)`, which no score can be named."""
        classifier, device = self._stepper.result, self._stepper.device
        names = [*scorer.names, *(() if labels is None else ("(right)", "(loss)"))]
        parts, start = [torch.empty(len(names), 0, dtype=torch.float64, device=device)], 0
        was_training = classifier.training
        classifier.eval()
        with torch.no_grad():
            for batch in inputs():
                with self._stepper.arithmetic.applied(device):
                    features = classifier.features(batch).float()
                values = list(scorer.score_at_once({"features": features}, scorer.names).values())
                if labels is not None:
                    logits, own = classifier.logits(features), labels[start : start + len(batch)]
                    values += [logits.argmax(1) == own, F.cross_entropy(logits, own, reduction="none")]
                parts.append(torch.stack([each.double() for each in values]))
                start += len(batch)
        classifier.train(was_training)
        table = np.concatenate(self._ranks.gather(torch.cat(parts, 1).cpu().numpy()), 1)
        return dict(zip(names, table, strict=True))

    def _detection(self, name: str, known: Columns, novel: Columns) -> dict[str, Any]:
        angles = angular_separability(known["cos"], novel["cos"])
        figures = {
            f"novel_angular_margin/{name}": angles["mean_out"],
            f"separability/{name}": angles["separability"],
        }
        for score in self.scores:
            # Early in training a score may overflow, which is no reason to stop.
            if np.isfinite(known[score]).all() and np.isfinite(novel[score]).all():
                metrics = detection_metrics(known[score], novel[score])
                figures |= {f"{metric}/{name}/{score}": metrics[metric] for metric in ("auroc", "fpr95")}
        return {tag: value for tag, value in figures.items() if value is not None}
