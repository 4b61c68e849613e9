"""Data as the papers' code loads it: Pillow images through torchvision's transforms."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms

from benchmarks.inputs import BRIGHTNESS, MEAN, SATURATION, STD, read_all

TO_INPUT = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


class Cifar(Dataset):
    """With `classmates`, each image comes with another of its class."""

    def __init__(self, beton: Path, classmates: bool = False, augment: bool = True) -> None:
        self.pixels, self.labels = read_all(beton)
        self.by_class = [np.flatnonzero(self.labels == label) for label in range(self.labels.max() + 1)]
        self.classmates = classmates
        augmentations = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose(augmentations * augment + TO_INPUT)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        label, indices = self.labels[index], [index]
        if self.classmates:
            indices.append(self.by_class[label][torch.randint(len(self.by_class[label]), ())])
        return *(self.transform(Image.fromarray(self.pixels[each])) for each in indices), label


class Photos(Dataset):
    def __init__(self, files: list[Path], side: int, crop: int) -> None:
        self.files = files
        geometry = [
            transforms.Resize((side, side)),
            transforms.RandomCrop(crop),
            transforms.RandomHorizontalFlip(),
        ]
        jitter = transforms.ColorJitter(brightness=BRIGHTNESS, saturation=SATURATION)
        self.transform = transforms.Compose([*geometry, jitter, *TO_INPUT])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.files[index]) as image:
            return self.transform(image.convert("RGB")), 0


class ResizedCrops(Photos):
    def __init__(self, files: list[Path], crop: int) -> None:
        geometry = [transforms.RandomResizedCrop(crop), transforms.RandomHorizontalFlip()]
        self.files, self.transform = files, transforms.Compose([*geometry, *TO_INPUT])


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader
