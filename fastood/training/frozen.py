"""Training a head alone, on features that are computed once."""

from collections.abc import Callable, Generator, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fastood.data.batches import Batch
from fastood.data.sampler import Sampler
from fastood.data.sources import Streamed
from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.kernels import rows as col
from fastood.models.classifier import Classifier
from fastood.recipe import Recipe
from fastood.training.trackers import GRID_COLUMNS


def trains_on_features(recipe: Recipe) -> bool:
    """Whether a frozen backbone would see the same images in every epoch. A crop alone is then central."""
    views = list(recipe.method.views())
    plain = len(views) == 1 and not views[0].mixing and not views[0].outliers
    return (
        recipe.model.freeze
        and plain
        and not any(recipe.data.augment.model_dump(exclude={"crop", "outliers"}).values())
    )


def head_of(classifier: Classifier) -> Classifier:
    """From features to logits, with the very same head."""
    head = Classifier(nn.Identity(), classifier.head)
    head.feature_length, head.replayable = classifier.feature_length, True
    return head


class FeatureBatches:
    """As `TrainingBatches`, with features in the place of images. The store keeps them for the evaluation."""

    def __init__(self, store: FeatureStore, sampler: Sampler) -> None:
        self.store, self.sampler, splits = store, sampler, store.splits
        self._training = self._features("training images", splits.train)

    def __len__(self) -> int:
        return len(self.sampler.own_sizes)

    def epoch(self, number: int, start: int = 0) -> Generator[Batch, None, None]:
        plan, splits = self.sampler.plan(number).from_step(start), self.store.splits
        columns = np.searchsorted(splits.train.indices, plan.rows[:, col.INDEX]), plan.rows[:, col.LABEL]
        positions, labels = torch.from_numpy(np.stack(columns)).to(self.store.device)
        indices = torch.from_numpy(plan.anchors()[0])
        classes = torch.arange(len(splits.classes), device=self.store.device)
        for step, (first, last) in enumerate(pairwise(plan.bounds.tolist()), start):
            targets = (labels[first:last, None] == classes).float()
            yield Batch(
                self._training[positions[first:last]], targets, self.sampler.slices(step), indices[first:last]
            )

    def evaluation_inputs(
        self, images: Subset, positions: np.ndarray, batch_size: int
    ) -> Callable[[], Iterable[Tensor]]:
        own = self._features("validation", images)[torch.from_numpy(positions).to(self.store.device)]
        return lambda: own.split(batch_size) if len(own) else ()

    def pictured(self, batch: Batch) -> Batch:
        train = self.store.splits.train
        spread = train.indices[:: max(1, len(train) // GRID_COLUMNS)][:GRID_COLUMNS]
        batches = self.store.crops.batches(Streamed(train.beton, self.store.device), spread)
        images = torch.cat([each.images for each in batches])
        return Batch(images, batch.targets, dict.fromkeys(batch.views, slice(None)))

    def _features(self, title: str, subset: Subset) -> Tensor:
        parts = [torch.empty(0, self.store.classifier.head.in_features)]
        parts += [each["features"] for each in self.store.collect(title, subset)]
        return self.store.ranks.on_first(lambda: torch.cat(parts)).to(self.store.device)
