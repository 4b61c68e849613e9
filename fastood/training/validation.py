"""The accuracy on the validation images after each epoch, and the best epoch so far."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.batches import TrainingBatches
from fastood.models.classifier import Classifier
from fastood.models.single_pass import evaluation_batch_size
from fastood.system.ranks import Ranks
from fastood.training.arithmetic import Arithmetic
from fastood.training.frozen import FeatureBatches


class Validator:
    """Each rank takes its share of the images, in the precision of training."""

    def __init__(
        self,
        batches: TrainingBatches | FeatureBatches,
        batch_size: int | None,
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        splits = batches.sampler.splits
        self.count, self._ranks = len(splits.validation), ranks
        own = np.array_split(np.arange(self.count), ranks.size)[ranks.rank]
        self._labels = torch.from_numpy(splits.targets(splits.validation)[own]).to(device)
        size = batch_size or evaluation_batch_size(splits.input_shape, len(splits.classes), device)
        self._inputs = batches.validation_inputs(own, size)

    def accuracy(self, classifier: Classifier, arithmetic: Arithmetic) -> float:
        was_training, predicted = classifier.training, torch.empty_like(self._labels)
        classifier.eval()
        with torch.no_grad(), arithmetic.applied(predicted.device):
            start = 0
            for inputs in self._inputs():
                predicted[start : start + len(inputs)] = classifier(inputs).argmax(1)
                start += len(inputs)
        classifier.train(was_training)
        return sum(self._ranks.gather(int((predicted == self._labels).sum()))) / self.count


class BestEpoch:
    """The weights with the highest accuracy; the later ones on a tie, as in OpenOOD."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.facts: dict[str, Any] = {}

    def offer(self, tensors: dict[str, Tensor], accuracy: float, epoch: int) -> None:
        if accuracy >= self.facts.get("accuracy", 0):
            self.tensors = {name: each.detach().clone() for name, each in tensors.items()}
            self.facts = {"epoch": epoch, "accuracy": accuracy}
