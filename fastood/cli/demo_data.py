"""The demo's betons: Fashion-MNIST, crops of photographs to train against, digits and noise to test on."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from fastood.converters.encoding import Sample
from fastood.converters.noise import noise_images
from fastood.converters.writer import ImageSet, write_beton
from fastood.images.photo_crops import photo_crops
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation

DEBIAN_COPY = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28
PHOTO_CROPS = 10_000
NOISE_IMAGES = 1000
# By Fashion-MNIST's label.
CLASS_PATHS = [
    ("tops", "T-shirt"),
    ("bottoms", "Trouser"),
    ("tops", "Pullover"),
    ("dresses", "Dress"),
    ("tops", "Coat"),
    ("footwear", "Sandal"),
    ("tops", "Shirt"),
    ("footwear", "Sneaker"),
    ("bags", "Bag"),
    ("footwear", "Ankle boot"),
]


def write_demo_data(folder: Path) -> None:
    """Writes those that are missing."""
    sets: dict[str, Callable[[], ImageSet]] = {
        "train": lambda: _fashion(folder, "train"),
        "test": lambda: _fashion(folder, "t10k"),
        "photo-crops": _photo_crops,
        "digits": _digits,
        "noise": lambda: noise_images("uniform", SIDE, NOISE_IMAGES),
    }
    for name, images in sets.items():
        if not (path := folder / f"{name}.beton").exists():
            write_beton(images(), path, Preparation(SIDE))


def _fashion(folder: Path, split: str) -> ImageSet:
    source = DEBIAN_COPY if DEBIAN_COPY.is_dir() else _download(folder)

    def values(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((source / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images, labels = values("images-idx3", 16).reshape(-1, SIDE, SIDE), values("labels-idx1", 8).tolist()
    samples = (Sample(f"{split}/{at}", images[at], label) for at, label in enumerate(labels))
    return ImageSet(samples, len(labels), CLASS_PATHS, ("group", "class"))


def _download(folder: Path) -> Path:
    from torchvision.datasets import FashionMNIST

    try:
        return Path(FashionMNIST(folder, download=True).raw_folder)
    except RuntimeError:
        raise InputError(
            "Cannot download Fashion-MNIST. Check the network, or run: apt-get install dataset-fashion-mnist"
        ) from None


def _photo_crops() -> ImageSet:
    """From scikit-learn's two photographs; grey, so that colour does not give them away."""
    crops = photo_crops(PHOTO_CROPS, range(SIDE, 200))
    greys = (np.asarray(Image.fromarray(crop).convert("L")) for crop in crops)
    return ImageSet((Sample(f"photo-crop/{number}", grey) for number, grey in enumerate(greys)), len(crops))


def _digits() -> ImageSet:
    images = np.rint(load_digits().images * 255 / 16).astype(np.uint8)
    return ImageSet((Sample(f"digit/{number}", image) for number, image in enumerate(images)), len(images))
