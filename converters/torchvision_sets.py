"""The sets that torchvision knows, read through its own dataset classes."""

import contextlib
import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchvision import datasets

from fastood.beton.catalog import UNLABELLED, ClassPath
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet
from fastood.system.errors import InputError, suggestion

DIGITS = [(str(digit),) for digit in range(10)]
# torchvision keeps only the fine labels.
CIFAR100_SUPERCLASSES = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non-insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}


@dataclass(frozen=True)
class TorchvisionSet:
    read: Callable[[Path, str, bool], ImageSet]  # From the root, the split, and whether to download.
    holds: str  # What torchvision looks for in the root.
    splits: tuple[str, ...] = ("train", "test")
    default_splits: tuple[str, ...] = ("train", "test")
    downloadable: bool = True
    package: str | None = None  # One that torchvision needs for this set and does not install.


def torchvision_images(name: str, source: Path, splits: Sequence[str], download: bool) -> dict[str, ImageSet]:
    """By split; without `splits`, those that the benchmarks use. `source` is torchvision's `root`."""
    if name not in SETS:
        raise InputError(f"There is no converter for {name!r}. {suggestion(name, SETS)}")
    chosen = SETS[name]
    for split in splits:
        if split not in chosen.splits:
            raise InputError(f"{name} has no split {split!r}. {suggestion(split, chosen.splits)}")
    if download and not chosen.downloadable:
        raise InputError(
            f"torchvision cannot download {name}. Put {chosen.holds} in {source}, and leave out --download."
        )
    if chosen.package and importlib.util.find_spec(chosen.package) is None:
        raise InputError(f"Reading {name} needs {chosen.package}. Run `pip install {chosen.package}`.")
    try:
        return {split: chosen.read(source, split, download) for split in splits or chosen.default_splits}
    except Exception as error:  # Each class, and each library below it, has its own exception types.
        # The advice that torchvision appends is for callers in Python.
        reason = " ".join(str(error).partition(" You can ")[0].split()).rstrip(".")[:300]
        if download:
            raise InputError(
                f"Cannot download {name} to {source} ({reason}). Check the connection, or put "
                f"{chosen.holds} there yourself."
            ) from None
        remedy = "Check the path, or pass --download" if chosen.downloadable else "Check the path"
        raise InputError(
            f"Cannot read {name} from {source} ({reason}). That folder must hold {chosen.holds}. {remedy}."
        ) from None


def _from_arrays(
    split: str,
    pixels: np.ndarray,
    labels: Any,
    paths: Sequence[ClassPath],
    levels: Sequence[str] = ("class",),
) -> ImageSet:
    if len(pixels) != len(labels) or not set(labels) <= set(range(len(paths))):
        raise ValueError(f"the labels of its {split} split do not fit its images")
    samples = (Sample(f"{split}/{at}", pixels[at], int(label)) for at, label in enumerate(labels))
    return ImageSet(samples, len(pixels), paths, levels)


def _from_files(root: Path, parts: Sequence[Any], classes: Sequence[str]) -> ImageSet:
    """`parts` were opened with `loader=Path`, so they give file names and leave decoding to the workers."""
    if not any(file.is_file() for part in parts for file, _ in part):
        raise FileNotFoundError("none of the images that it lists is there")
    samples = (
        Sample(str(file.relative_to(root)), file, UNLABELLED if label is None else int(label))
        for part in parts
        for file, label in part
    )
    return ImageSet(samples, sum(map(len, parts)), [(name,) for name in classes])


def _cifar10(root: Path, split: str, download: bool) -> ImageSet:
    cifar = datasets.CIFAR10(root, train=split == "train", download=download)
    return _from_arrays(split, cifar.data, cifar.targets, [(name,) for name in cifar.classes])


def _cifar100(root: Path, split: str, download: bool) -> ImageSet:
    cifar = datasets.CIFAR100(root, train=split == "train", download=download)
    parents = {name: parent for parent, names in CIFAR100_SUPERCLASSES.items() for name in names.split()}
    paths = [(parents[name], name) for name in cifar.classes]
    return _from_arrays(split, cifar.data, cifar.targets, paths, ("superclass", "class"))


def _svhn(root: Path, split: str, download: bool) -> ImageSet:
    svhn = datasets.SVHN(root, split, download=download)
    return _from_arrays(split, svhn.data.transpose(0, 2, 3, 1), svhn.labels, DIGITS)


def _mnist(root: Path, split: str, download: bool, fashion: bool = False) -> ImageSet:
    kind = datasets.FashionMNIST if fashion else datasets.MNIST
    mnist = kind(root, train=split == "train", download=download)
    paths = [(name,) for name in mnist.classes] if fashion else DIGITS
    return _from_arrays(split, mnist.data.numpy(), mnist.targets.numpy(), paths)


def _dtd(root: Path, split: str, download: bool) -> ImageSet:
    names = ("train", "val", "test") if split == "all" else (split,)
    parts = [datasets.DTD(root, name, download=download, loader=Path) for name in names]
    if any(part.classes != parts[0].classes for part in parts):
        raise ValueError("the lists in dtd/dtd/labels name different classes")
    return _from_files(root, parts, parts[0].classes)


def _places365(root: Path, split: str, download: bool) -> ImageSet:
    folder = "data_{}_standard" if split == "train" else f"{split}_{{}}"
    small = (root / folder.format(256)).is_dir() and not (root / folder.format("large")).is_dir()
    places = datasets.Places365(
        root, "train-standard" if split == "train" else split, small, download, loader=Path
    )
    # A category is filed under its initial, as in /a/apartment_building/outdoor.
    classes = [name.split("/", 2)[2] for name in sorted(places.class_to_idx, key=places.class_to_idx.get)]
    return _from_files(root, [places], [] if split == "test" else classes)


def _stanford_cars(root: Path, split: str, download: bool) -> ImageSet:
    cars = datasets.StanfordCars(root, split, loader=Path)
    return _from_files(root, [cars], cars.classes)


def _lsun(root: Path, split: str, download: bool) -> ImageSet:
    root = root.absolute()
    # torchvision leaves a pickle of each database's keys in the working directory, and loads any it finds.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        lsun = datasets.LSUN(root, split)
    labelled = split != "test"

    def samples() -> Iterator[Sample]:
        for label, (name, database) in enumerate(zip(lsun.classes, lsun.dbs, strict=True)):
            with database.env.begin() as transaction:
                for key, content in transaction.cursor():
                    origin = f"{name}_lmdb/{key.decode(errors='replace')}"
                    yield Sample(origin, content, label if labelled else UNLABELLED)

    paths = [(name.removesuffix(f"_{split}"),) for name in lsun.classes] if labelled else []
    return ImageSet(samples(), len(lsun), paths)


SETS = {
    "cifar10": TorchvisionSet(_cifar10, "cifar-10-batches-py/"),
    "cifar100": TorchvisionSet(_cifar100, "cifar-100-python/"),
    "svhn": TorchvisionSet(_svhn, "<split>_32x32.mat", ("train", "test", "extra"), package="scipy"),
    "mnist": TorchvisionSet(_mnist, "MNIST/raw/ with the four files unpacked"),
    "fashion-mnist": TorchvisionSet(
        partial(_mnist, fashion=True), "FashionMNIST/raw/ with the four files unpacked"
    ),
    "dtd": TorchvisionSet(
        _dtd, "dtd/dtd/images/ and dtd/dtd/labels/", ("all", "train", "val", "test"), ("all",)
    ),
    "places365": TorchvisionSet(
        _places365,
        "the file lists and a folder of images such as val_large/ or val_256/",
        ("train", "val", "test"),
        ("val",),
    ),
    "lsun": TorchvisionSet(
        _lsun,
        "a database for each of the ten scenes, such as bedroom_val_lmdb/",
        ("train", "val", "test"),
        ("val",),
        downloadable=False,
        package="lmdb",
    ),
    "stanford-cars": TorchvisionSet(
        _stanford_cars,
        "stanford_cars/ with devkit/, cars_test/ and cars_test_annos_withlabels.mat",
        default_splits=("test",),
        downloadable=False,
        package="scipy",
    ),
}
