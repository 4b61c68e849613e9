"""OpenOOD v1.5's four benchmarks: their image lists, and how each image is prepared (Zhang et al.)."""

from dataclasses import dataclass, replace
from typing import Literal

from fastood.system.preparation import Filter, Preparation

Role = Literal["train", "val", "test", "val_ood", "near", "far", "shifted", "outliers"]
LABELLED: tuple[Role, ...] = ("train", "val", "test", "shifted")
CLASSIC, LARGE = "images_classic", "images_largescale"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ImageList:
    name: str  # Of the list and of its beton, without the suffix.
    role: Role
    root: str  # The folder at which its paths start.
    preparation: Preparation
    whole: bool = False  # The original files, for random resized crops.

    @property
    def row(self) -> str:
        """As OpenOOD's tables name it."""
        return self.name.partition("_")[2]

    @property
    def stem(self) -> str:
        return f"{self.name}-whole" if self.whole else self.name


@dataclass(frozen=True)
class Benchmark:
    name: str
    classes: int
    network: str
    crop: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    lists: tuple[ImageList, ...]

    def prepared_by(self, shorter_side: int, crop: int, resample: Filter) -> "Benchmark":
        """With other sizes for the lists that are resized and cropped."""

        def prepared(each: ImageList) -> ImageList:
            old = each.preparation
            side = crop if old.shorter_side == old.size else shorter_side
            new = replace(
                old, size=crop, shorter_side=side, resample=resample if side != old.size else old.resample
            )
            return each if each.whole else replace(each, preparation=new)

        return replace(self, crop=crop, lists=tuple(map(prepared, self.lists)))


def _cifar(
    name: str, other: str, mean: tuple[float, ...], std: tuple[float, ...], shifted: list[str]
) -> Benchmark:
    roles: dict[Role, list[str]] = {
        **_known(name),
        "val_ood": ["val_tin"],
        "near": [f"test_{other}", "test_tin"],
        "far": ["test_mnist", "test_svhn", "test_texture", "test_places365"],
        "shifted": shifted,
        "outliers": ["train_tin597"],
    }
    lists = [
        ImageList(each, role, CLASSIC, _centred(32, 32)) for role, names in roles.items() for each in names
    ]
    return Benchmark(name, int(name.removeprefix("cifar")), "resnet18-cifar", 32, mean, std, tuple(lists))


def _imagenet(name: str, classes: int, network: str, shifts: list[str], outliers: list[str]) -> Benchmark:
    roles: dict[Role, list[str]] = {
        **_known(name),
        "val_ood": ["val_openimage_o"],
        "near": ["test_ssb_hard", "test_ninco"],
        "far": ["test_inaturalist", "test_textures", "test_openimage_o"],
        "shifted": [f"test_{name}_{shift}" for shift in shifts],
    }
    lists = [
        # ImageNet-C is distributed resized and cropped.
        ImageList(
            each,
            role,
            CLASSIC if each == "test_textures" else LARGE,
            _centred(224 if each.endswith("_c") else 256, 224),
        )
        for role, names in roles.items()
        for each in names
    ]
    as_they_are = Preparation(fit="keep", plain=True)
    lists.append(ImageList(f"train_{name}", "train", LARGE, as_they_are, whole=True))
    lists += [ImageList(each, "outliers", LARGE, as_they_are, whole=True) for each in outliers]
    return Benchmark(name, classes, network, 224, IMAGENET_MEAN, IMAGENET_STD, tuple(lists))


def _known(name: str) -> dict[Role, list[str]]:
    return {"train": [f"train_{name}"], "val": [f"val_{name}"], "test": [f"test_{name}"]}


def _centred(shorter_side: int, crop: int) -> Preparation:
    return Preparation(crop, "crop", shorter_side=shorter_side, plain=True)


BENCHMARKS = {
    each.name: each
    for each in (
        _cifar("cifar10", "cifar100", (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616), ["test_cifar10c"]),
        _cifar("cifar100", "cifar10", (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761), []),
        _imagenet("imagenet200", 200, "resnet18", ["v2", "c", "r"], ["train_imagenet800"]),
        _imagenet("imagenet", 1000, "resnet50", ["v2", "c", "r", "es"], []),
    )
}
