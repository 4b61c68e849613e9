"""Loading with RandAugment, TrivialAugment or AugMix, and random erasing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torchvision import transforms

from benchmarks import loader, photographs
from benchmarks.contest import Contest, Contestant, Work
from benchmarks.inputs import HAS_FFCV, MEAN, STD, Inputs
from benchmarks.loader import BATCHES_PER_WORKER, CIFAR_BATCH, data_loader, ours
from benchmarks.plain_data import TO_INPUT, Cifar, ResizedCrops
from fastood.system.host import best_device, own_cores

ERASE = 0.25
POLICIES = {
    "rand": transforms.RandAugment,
    "trivial": transforms.TrivialAugmentWide,
    "augmix": transforms.AugMix,
}
TIMM_POLICIES = {"rand": "rand-m3-n2", "augmix": "augmix-m3-w3"}  # Its magnitudes end at 10, not at 30.
CIFAR_SIDE = 32
PLAIN = "fastood, crops and flips alone"


def pillow_images(source: Path | list[Path], side: int) -> tuple[Cifar | ResizedCrops, int]:
    """Also gives the size of a batch."""
    if isinstance(source, Path):
        return Cifar(source), CIFAR_BATCH
    return ResizedCrops(source, side), photographs.BATCH


@contextmanager
def torch_loader(source: Path | list[Path], side: int, policy: str) -> Iterator[Work]:
    dataset, batch_size = pillow_images(source, side)
    geometry = dataset.transform.transforms[: -len(TO_INPUT)]
    erasing = transforms.RandomErasing(ERASE, inplace=True)
    dataset.transform = transforms.Compose([*geometry, POLICIES[policy](), *TO_INPUT, erasing])
    batches, device = data_loader(dataset, batch_size), best_device()
    yield lambda: sum(len(images.to(device, non_blocking=True)) for images, _ in batches)


class FirstImages(torch.utils.data.Dataset):
    """timm sets the transform of the dataset that it is given, so a `Subset` will not do."""

    def __init__(self, dataset: Cifar | ResizedCrops, count: int) -> None:
        self.dataset, self.count = dataset, min(count, len(dataset))
        self.transform = dataset.transform
        dataset.transform = lambda image: self.transform(image)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple:
        return self.dataset[index]


@contextmanager
def timm_loader(source: Path | list[Path], side: int, policy: str) -> Iterator[Work]:
    """With its prefetcher, so the workers send bytes, and batches are normalised and erased whole."""
    from timm.data import create_loader

    dataset, batch_size = pillow_images(source, side)
    torch.set_num_threads(1)  # The workers have the cores.
    batches = create_loader(
        FirstImages(dataset, BATCHES_PER_WORKER * own_cores() * batch_size),
        (3, side, side),
        batch_size,
        is_training=True,
        re_prob=ERASE,
        color_jitter=None,
        auto_augment=TIMM_POLICIES[policy],
        mean=MEAN,
        std=STD,
        num_workers=own_cores(),
        pin_memory=torch.cuda.is_available(),
        device=best_device(),
    )
    yield lambda: sum(len(images) for images, _ in batches)


@contextmanager
def nearest_ffcv(beton: Path, side: int) -> Iterator[Work]:
    """It has no policies. These are two operations an image on average, and a box of the usual area."""
    from ffcv import transforms as steps

    colours = steps.RandomBrightness, steps.RandomContrast, steps.RandomSaturation
    more = [
        steps.RandomTranslate(side // 7),
        *(each(0.27, p=1 / 3) for each in colours),
        steps.Cutout(side // 5),
    ]
    if side == CIFAR_SIDE:
        contestant = loader.stock_ffcv(beton, CIFAR_BATCH, augment=True, more=more)
    else:
        contestant = photographs.stock_ffcv(beton, side, more)
    with contestant as work:
        yield work


def contest(inputs: Inputs, policy: str, side: int) -> Contest:
    if side == CIFAR_SIDE:
        recipe = partial(inputs.cifar_recipe, "erm", CIFAR_BATCH)
        source, beton, targets = inputs.cifar, inputs.cifar, {"DataLoader": 15}
    else:
        recipe = partial(inputs.resized_crop_recipe, side, photographs.BATCH)
        source, beton, targets = inputs.shrunken_files, inputs.shaped_photos, {"DataLoader": 2, PLAIN: 0.7}
    baselines: dict[str, Contestant] = {"DataLoader": partial(torch_loader, source, side, policy)}
    if policy in TIMM_POLICIES:
        baselines["timm's loader"] = partial(timm_loader, source, side, policy)
    if policy == "rand" and HAS_FFCV:
        baselines["FFCV's nearest pipeline"] = partial(nearest_ffcv, beton, side)
    baselines[PLAIN] = partial(ours, recipe())
    title = f"{side} px, {POLICIES[policy].__name__} and erasing"
    augmented = partial(ours, recipe(policy=policy, erase=ERASE))
    return Contest(title, augmented, baselines, {} if inputs.gpu else targets, warm_up=1)


def contests(inputs: Inputs) -> Iterator[Contest]:
    for side in (photographs.CROP, CIFAR_SIDE):
        for policy in POLICIES:
            yield contest(inputs, policy, side)
