"""A torch `Dataset`, a list, or anything else whose items are images with their labels."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from fastood.converters.arrays import as_numpy, as_source, channel_axis, labelled_images
from fastood.converters.classes import distinct_names, labelling_by_number
from fastood.converters.encoding import Sample
from fastood.converters.labels import python_label_text
from fastood.converters.writer import ImageSet
from fastood.images.opening import FORMATS, ImageSource
from fastood.system.errors import InputError, listing

WHERE = "the dataset"
IMAGE_KEYS = ("image", "img")
LABEL_KEYS = ("label", "labels", "class", "cls", "target")
# A resize of floats may overshoot 0 and 1. A normalised image lies far beyond this.
OVERSHOOT = 0.25


def dataset_images(dataset: Any, labels: Any, hierarchy: Path | None) -> ImageSet:
    """Each item is read once, in order, and by the caller's thread. `labels` replace the items' own."""
    items, count = _items(dataset)
    if labels is not None:
        images = (_image(_parts(item, index)[0], index) for index, item in enumerate(items))
        return labelled_images(WHERE, images, count, labels, hierarchy)
    texts: list[str] = []

    def samples() -> Iterator[Sample]:
        for index, item in enumerate(items):
            image, label = _parts(item, index)
            if isinstance(label, str) and label in names:  # A name that is all digits is not a position.
                label = names.index(label)
            texts.append(python_label_text(label, WHERE, index))
            yield Sample(f"image {index}", _image(image, index), index)

    names = _class_names(dataset)
    return ImageSet(samples(), count, labelling=lambda: labelling_by_number(WHERE, texts, names, hierarchy))


def _items(dataset: Any) -> tuple[Iterator[Any], int]:
    # torch's IterableDataset inherits a `__getitem__` that only raises.
    is_stream = any(each.__name__ == "IterableDataset" for each in type(dataset).__mro__)
    if is_stream:
        count = len(dataset) if isinstance(dataset, Sized) else sum(1 for _ in dataset)
        return _exactly(dataset, count), count
    if not hasattr(dataset, "__getitem__") or not isinstance(dataset, Sized) or isinstance(dataset, Mapping):
        raise InputError(
            f"A {type(dataset).__name__} cannot be converted. Give a folder, an array, or a dataset that has "
            "a length and gives (image, label)."
        )
    indexable: Any = dataset
    return (indexable[index] for index in range(len(dataset))), len(dataset)


def _exactly(items: Iterable[Any], count: int) -> Iterator[Any]:
    given = 0
    for given, item in enumerate(items, 1):
        if given > count:
            break
        yield item
    if given != count:
        raise InputError(
            f"The dataset gave {'more' if given > count else 'fewer'} than its {count:,} items. "
            "Give it a __len__ that is right."
        )


def _class_names(dataset: Any) -> list[str]:
    """torchvision's sets name their labels' numbers, unless a transform has changed those."""
    names = getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return []
    return distinct_names(names) if all(isinstance(name, str) and name for name in names) else []


def _parts(item: Any, index: int) -> tuple[Any, Any]:
    """The image and the label, which is None for an image that comes alone."""
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    if not isinstance(item, Mapping):
        return item, None
    image_key = next((key for key in IMAGE_KEYS if key in item), None)
    label_key = next((key for key in LABEL_KEYS if key in item), None)
    if image_key is None or (label_key is None and len(item) > 1):
        raise InputError(
            f"Item {index} of the dataset has the keys {listing(item)}. Name the image 'image' and its "
            "class 'label', or give (image, label)."
        )
    return item[image_key], item.get(label_key)


def _image(image: Any, index: int) -> ImageSource:
    if isinstance(image, Image.Image):
        return _from_pillow(image)
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image)
    subject = f"Image {index} of the dataset"
    if not hasattr(image, "shape"):
        raise InputError(f"{subject} is a {type(image).__name__}. Give a PIL image, an array or a tensor.")
    pixels = as_numpy(image)
    axis = channel_axis(pixels.shape, 0 if hasattr(image, "detach") else -1) if pixels.ndim == 3 else None
    if (pixels.ndim != 2 and axis is None) or not pixels.size:
        raise InputError(
            f"{subject} has the shape {list(pixels.shape)}. Give [H, W, 3], [3, H, W] or [H, W]."
        )
    if axis == 0:
        pixels = pixels.transpose(1, 2, 0)
    is_deep_grey = pixels.dtype == np.uint16 and pixels.shape[2:] in ((), (1,))
    if pixels.dtype.kind == "f":
        pixels = _from_floats(pixels, subject)
    elif pixels.dtype != np.uint8 and not is_deep_grey:
        raise InputError(f"{subject} holds {pixels.dtype}. Give uint8, or floats from 0 to 1.")
    return as_source(np.ascontiguousarray(pixels))


def _from_pillow(image: Image.Image) -> ImageSource:
    if isinstance(image, ImageFile):
        # Hundreds of images may wait for a thread, and a process may hold only so many open files.
        is_unread = image.tile and not image.tell() and image.format in FORMATS
        return Path(os.fsdecode(image.filename)) if is_unread and image.filename else image
    # Without metadata there is nothing to turn or to correct, and an array is stored sooner.
    return np.asarray(image) if image.mode == "RGB" and not image.info else image


def _from_floats(pixels: np.ndarray, subject: str) -> np.ndarray:
    low, high = pixels.min(), pixels.max()
    if not -OVERSHOOT <= low <= high <= 1 + OVERSHOOT:
        raise InputError(
            f"{subject} has values from {low:.3g} to {high:.3g}, but floats should be from 0 to 1. "
            "Take Normalize out of its transform, since the loader normalises, or give uint8."
        )
    return np.rint(pixels.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)
