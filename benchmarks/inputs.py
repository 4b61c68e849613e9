"""The images of the benchmarks: folders that the user names, or else generated ones of the same shape."""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from fastood import Recipe
from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from fastood.converters.encoding import Sample
from fastood.converters.folder import folder_images
from fastood.converters.writer import ImageSet, write_beton
from fastood.images.finding import find_images
from fastood.system.preparation import Preparation

CLASSES = 10
CLASS_PATHS = [(str(number),) for number in range(CLASSES)]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BRIGHTNESS, SATURATION = 32 / 255, 0.5
HAS_FFCV = find_spec("ffcv") is not None


@dataclass(frozen=True)
class Inputs:
    scratch: Path
    cifar_folder: Path | None
    photo_folder: Path | None
    gpu: bool
    small: bool  # Tiny sizes, to check that the benchmarks run.
    openood_folder: Path | None = None

    @cached_property
    def cifar(self) -> Path:
        if self.cifar_folder and self.cifar_folder.is_file():
            return self.cifar_folder
        if self.cifar_folder:
            images = folder_images(self.cifar_folder)
        else:
            count = 512 if self.small else 50_000
            pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
            images = ImageSet(
                (Sample(str(n), pixels[n], n % CLASSES) for n in range(count)), count, CLASS_PATHS
            )
        write_beton(images, path := self.scratch / "cifar.beton")
        return path

    @cached_property
    def photo_files(self) -> list[Path]:
        """A small folder is listed several times over, so that an epoch's start does not dominate."""
        folder = self.photo_folder or self._generated_photos()
        files = [folder / name for name in find_images(folder)]
        return [files[at % len(files)] for at in range(40 if self.small else 1000)]

    @cached_property
    def photos(self) -> Path:
        samples = [Sample(file.name, file, at % CLASSES) for at, file in enumerate(self.photo_files)]
        path = self.scratch / "photos.beton"
        write_beton(ImageSet(samples, len(samples), CLASS_PATHS), path, Preparation(self.photo_side), 90)
        return path

    @cached_property
    def original_files(self) -> list[Path]:
        files = list(dict.fromkeys(self.photo_files))
        return [files[at % len(files)] for at in range(64 if self.small else 2048)]

    @cached_property
    def shaped_photos(self) -> Path:
        """In their own shapes, with a shorter side of 256."""
        samples = [Sample(file.name, file, at % CLASSES) for at, file in enumerate(self.original_files)]
        path = self.scratch / "shaped.beton"
        write_beton(ImageSet(samples, len(samples), CLASS_PATHS), path, Preparation(256, "keep"), 90)
        return path

    @cached_property
    def shrunken_files(self) -> list[Path]:
        """The very JPEGs of `shaped_photos`."""
        beton, files = Beton(self.shaped_photos), []
        for number, (offset, size) in enumerate(zip(beton.offsets, beton.sizes, strict=True)):
            files.append(self.scratch / f"shrunken-{number}.jpg")
            files[-1].write_bytes(beton.content[offset : offset + size].tobytes())
        return files

    def resized_crop_recipe(self, crop: int, batch_size: int, **more: object) -> Recipe:
        augment = {"crop": crop, "resized_crop": {}, "flip": True, **more}
        return self._recipe(self.shaped_photos, "streamed", augment, {"name": "erm"}, batch_size, "small-cnn")

    @property
    def photo_side(self) -> int:
        return 64 if self.small else 512

    @property
    def photo_crop(self) -> int:
        return self.photo_side * 7 // 8

    def cifar_recipe(self, method: str, batch_size: int, model: str = "small-cnn", **more: object) -> Recipe:
        augment = {"crop": 32, "pad": 4, "flip": True, **more}
        return self._recipe(self.cifar, "resident", augment, {"name": method}, batch_size, model)

    def photo_recipe(self, source: str = "streamed", model: str = "small-cnn", **method: str) -> Recipe:
        augment = {"crop": self.photo_crop, "flip": True, "brightness": BRIGHTNESS, "saturation": SATURATION}
        return self._recipe(self.photos, source, augment, method, 20, model)

    def describe(self) -> dict[str, str]:
        return {
            "32 px": "real" if self.cifar_folder else "generated",
            "photographs": ("real" if self.photo_folder else "generated")
            + ("" if HAS_FFCV else ", decoded by simplejpeg"),
            "OpenOOD's lists": "real" if self.openood_folder else "generated",
        }

    def _recipe(
        self, beton: Path, source: str, augment: dict, method: dict, batch_size: int, model: str
    ) -> Recipe:
        files = dict.fromkeys(["train", "test", "outliers"], str(beton))
        settings = {
            "output": str(self.scratch / "run"),
            "data": {
                **files,
                "val_fraction": 0,
                "source": source,
                "augment": augment,
                "mean": MEAN,
                "std": STD,
            },
            "model": {"name": "small-cnn" if self.small else model},
            "method": method,
            "optim": {"batch_size": min(batch_size, 8) if self.small else batch_size},
        }
        return Recipe.model_validate_json(json.dumps(settings))

    def _generated_photos(self) -> Path:
        (folder := self.scratch / "photos").mkdir()
        random, photos = np.random.default_rng(0), load_sample_images().images
        for number in range(40):
            top, left = random.integers(50), random.integers(140)
            crop = photos[number % 2][top : top + 375, left : left + 500]
            Image.fromarray(crop).save(folder / f"{number}.jpg", quality=92)
        return folder


def read_all(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Pixels and labels in memory, as torchvision's CIFAR10 holds them."""
    beton = Beton(path)
    decoder(beton)(np.arange(len(beton)), pixels := np.empty((len(beton), *beton.shapes[0], 3), np.uint8))
    return pixels, beton.labels
