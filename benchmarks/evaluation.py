"""Scoring with ResNet-18, beside a bare forward pass and beside pytorch-ood."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch.utils.data import Dataset, Subset

from benchmarks.contest import Contest, Work
from benchmarks.inputs import STD, Inputs
from benchmarks.plain_data import Cifar
from fastood import Recipe
from fastood.data import splits
from fastood.data.sources import Sources, Streamed
from fastood.evaluation.features import FeatureStore
from fastood.metrics.ood import detection_metrics
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations
from fastood.runs.start import open_splits, starting_network
from fastood.scores.registry import (
    extra_activations,
    needs_kernel_head,
    needs_perturbation,
    needs_training_images,
    score_names,
)
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from fastood.scores.statistics import Statistics
from fastood.system.host import best_device, own_cores, reusing_heap, tuned_for_speed
from fastood.system.linux import own_process
from fastood.system.ranks import Ranks

BANK = 45_000  # CIFAR-10's training split.
VALIDATION = 1000
LEFT_OUT = ("mcm", "neco", "dice", "she", "adascale", "adascale_l")
# Those of the last layer's features and the linear head.
ALL_BUT_ODIN = [
    name
    for name in score_names()
    if name.partition("+")[0] not in LEFT_OUT
    and not (needs_perturbation([name]) or extra_activations([name]) or needs_kernel_head([name]))
]
UNFITTED = [name for name in ALL_BUT_ODIN if not needs_training_images([name])]


def _network(recipe: Recipe) -> Classifier:
    return starting_network(recipe, open_splits(recipe)).classifier.to(best_device())


def _store(recipe: Recipe, count: int) -> tuple[FeatureStore, splits.Subset]:
    store = FeatureStore(_network(recipe), open_splits(recipe), None, Sources(best_device()), Ranks(), None)
    return store, splits.Subset(store.splits.files.train, np.arange(count))


@contextmanager
def ours(
    recipe: Recipe, count: int, names: list[str], bank: int = 0, metrics: bool = False
) -> Iterator[Work]:
    """From the beton to the scores. With a `bank`, each image also adds to the training statistics."""
    with own_process(), tuned_for_speed(None):
        store, subset = _store(recipe, count)
        labels, classes = torch.from_numpy(subset.beton.labels[:count]), len(subset.beton.catalog.classes)
        scorer = Scorer(names, store.classifier.head, recipe.eval, store.device)
        odin = (recipe.eval.temperature, recipe.eval.epsilon) if needs_perturbation(names) else None

        def made_up(rows: int) -> LabelledFeatures:
            features = torch.rand(rows, store.classifier.head.in_features)
            return LabelledFeatures.of(features, torch.arange(rows) % classes)

        # Once an evaluation. The scores' cost depends on the bank's size and not on its values.
        scorer.fit(KnownImages(made_up(bank), made_up(VALIDATION), 0))

        def work() -> int:
            chunks: list[Activations] = []
            store.visit("", subset, chunks.append, odin)
            if bank:
                Statistics.gather([each["features"] for each in chunks], labels, classes, 0, store.device)
            tables = [scorer.score(each) for each in chunks]
            for name in names if metrics else ():
                scores = np.concatenate([table[name] for table in tables])
                detection_metrics(scores[: count // 2], scores[count // 2 :])
            return count

        yield work


@contextmanager
def bare_forward(recipe: Recipe, count: int) -> Iterator[Work]:
    """Our own folded network, on batches that are already normalised and on the device."""
    with own_process(), tuned_for_speed(None), reusing_heap(best_device()), torch.no_grad():
        store, subset = _store(recipe, count)
        batches = list(store.crops.batches(Streamed(subset.beton, store.device), subset.indices))
        yield lambda: sum(len(store.single_pass.network(batch.images)) for batch in batches)


@contextmanager
def pytorch_ood(recipe: Recipe, count: int) -> Iterator[Work]:
    """Its `Benchmark`, whose cache lets MSP and energy share their logits."""
    from pytorch_ood.benchmark import Benchmark
    from pytorch_ood.detector import ODIN, EnergyBased, MaxSoftmax

    images, device = Cifar(recipe.data.train, augment=False), best_device()
    images.labels[count // 2 :] = -1

    class OneSet(Benchmark):
        ood_names = ["novel"]

        def train_set(self) -> Dataset:
            return images

        def test_sets(self, known: bool = True, unknown: bool = True) -> list[Dataset]:
            return [Subset(images, range(count))]

    torch.backends.cudnn.benchmark = True
    network = _network(recipe).eval()
    detectors = [MaxSoftmax(network), EnergyBased(network), ODIN(network, norm_std=STD)]
    # On a CPU, workers cost more to start than they save.
    options = (
        {"batch_size": 512, "num_workers": own_cores()} if device.type == "cuda" else {"batch_size": 128}
    )
    yield lambda: (OneSet().evaluate(detectors, options, str(device), cache=True), count)[1]


def contests(inputs: Inputs) -> Iterator[Contest]:
    recipe = inputs.cifar_recipe("erm", 128, "resnet18-cifar")
    count = 64 if inputs.small else 16_384 if inputs.gpu else 256
    contest = partial(Contest, seconds=0.5, warm_up=1)
    work = partial(ours, recipe, count, ALL_BUT_ODIN, bank=500 if inputs.small else BANK)
    # In one contest, since only rates that were taken in turns can be compared.
    others = {
        "bare forward pass": partial(bare_forward, recipe, count),
        "fastood, the scores without statistics": partial(ours, recipe, count, UNFITTED),
    }
    yield contest(
        "All scores but ODIN, gathering statistics too", work, others, {"bare forward pass": 1 / 1.25}
    )
    if find_spec("pytorch_ood"):
        # On a GPU, enough images that the start of its workers is a small part.
        count = 50_000 if inputs.gpu and not inputs.small else count
        work = partial(ours, recipe, count, ["msp", "energy", "odin"], metrics=True)
        theirs = {"pytorch-ood": partial(pytorch_ood, recipe, count)}
        yield contest("MSP, energy and ODIN, with metrics", work, theirs, {"pytorch-ood": 1.5})
