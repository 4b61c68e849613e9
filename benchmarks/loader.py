"""Batches a second, with no model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numba
import numpy as np
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import Normalize

import fastood
from benchmarks.contest import Contest, Work
from benchmarks.inputs import CLASSES, HAS_FFCV, MEAN, STD, Inputs
from benchmarks.plain_data import Cifar, Photos
from fastood.system.host import best_device, own_cores

CIFAR_BATCH, PHOTO_BATCH = 256, 20
# Each call is a whole pass, so that no contestant starts a round with batches in hand.
BATCHES_PER_WORKER = 8


@contextmanager
def ours(recipe: fastood.Recipe) -> Iterator[Work]:
    """An epoch: its plan, its images and its targets."""
    loader, epochs = fastood.Loader(recipe, best_device()), count()
    yield lambda: sum(len(batch.images) for batch in loader.epoch(next(epochs)))


def data_loader(dataset: Cifar | Photos, batch_size: int) -> DataLoader:
    indices = torch.randperm(len(dataset))[: BATCHES_PER_WORKER * own_cores() * batch_size].tolist()
    options = {
        "num_workers": own_cores(),
        "persistent_workers": True,
        "pin_memory": torch.cuda.is_available(),
    }
    return DataLoader(Subset(dataset, indices), batch_size, shuffle=True, **options)


@contextmanager
def torch_intra_class(beton: Path) -> Iterator[Work]:
    loader, device = data_loader(Cifar(beton, classmates=True), CIFAR_BATCH), best_device()
    torch.set_num_threads(1)  # The workers have the cores.

    def mix(images: torch.Tensor, partners: torch.Tensor, labels: torch.Tensor) -> int:
        mixed = partners.to(device, non_blocking=True).lerp_(
            images.to(device, non_blocking=True), np.random.beta(1, 1)
        )
        torch.nn.functional.one_hot(
            labels.to(device, non_blocking=True), max(CLASSES, labels.max() + 1)
        ).float()
        return len(mixed)

    yield lambda: sum(mix(*batch) for batch in loader)


@contextmanager
def torch_photos(files: list[Path], side: int, crop: int) -> Iterator[Work]:
    loader, device = data_loader(Photos(files, side, crop), PHOTO_BATCH), best_device()
    yield lambda: sum(len(images.to(device, non_blocking=True)) for images, _ in loader)


@contextmanager
def stock_ffcv(beton: Path, batch_size: int, augment: bool, more: Sequence[object] = ()) -> Iterator[Work]:
    import ffcv
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder

    device, steps = best_device(), [SimpleRGBImageDecoder()]
    mean, std = 255 * np.array(MEAN), 255 * np.array(STD)
    if augment:
        steps += [transforms.RandomHorizontalFlip(), transforms.RandomTranslate(4), *more]
    if device.type == "cuda":  # Send bytes, and normalise there.
        steps += [
            transforms.ToTensor(),
            transforms.ToDevice(device, non_blocking=True),
            transforms.ToTorchImage(),
        ]
        steps += [transforms.Convert(torch.float32), Normalize(mean.tolist(), std.tolist())] * augment
    else:
        steps += [transforms.NormalizeImage(mean, std, np.float32)] * augment + [transforms.ToTensor()]
    pipelines = {"image": steps, "label": [IntDecoder(), transforms.ToTensor()]}
    order = ffcv.loader.OrderOption.RANDOM
    workers = min(own_cores(), numba.config.NUMBA_NUM_THREADS)  # ffcv raises on more.
    loader = ffcv.Loader(str(beton), batch_size, workers, os_cache=True, order=order, pipelines=pipelines)
    yield lambda: sum(len(images) for images, _ in loader)


def contests(inputs: Inputs) -> Iterator[Contest]:
    baselines = {"DataLoader": partial(torch_intra_class, inputs.cifar)}
    if HAS_FFCV:
        baselines["stock FFCV, no mixing"] = partial(stock_ffcv, inputs.cifar, CIFAR_BATCH, augment=True)
    recipe = inputs.cifar_recipe("intra_mixup", CIFAR_BATCH)
    targets = {} if inputs.gpu else {"DataLoader": 100, "stock FFCV, no mixing": 4}
    yield Contest("32 px intra-class batches of 256", partial(ours, recipe), baselines, targets, warm_up=1)

    erm = partial(ours, inputs.photo_recipe(name="erm"))
    baselines = {
        "DataLoader": partial(torch_photos, inputs.photo_files, inputs.photo_side, inputs.photo_crop)
    }
    if HAS_FFCV:
        baselines["FFCV, decoding alone"] = partial(stock_ffcv, inputs.photos, PHOTO_BATCH, augment=False)
    targets = {} if inputs.gpu else {"DataLoader": 6, "FFCV, decoding alone": 0.5}
    yield Contest("448 px streamed batches of 20", erm, baselines, targets, warm_up=1)

    in_batch = partial(ours, inputs.photo_recipe(name="intra_mixup", partners="batch"))
    independent = partial(ours, inputs.photo_recipe(name="intra_mixup"))
    baselines = {"fastood, no mixing": erm, "fastood, independent partners": independent}
    title = "448 px intra-class batches, partners in the batch"
    yield Contest(title, in_batch, baselines, {"fastood, no mixing": 0.8}, warm_up=1)
