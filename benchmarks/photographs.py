"""ImageNet-style loading: decode, a random resized crop to 224 px, flip and normalise to float32."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
import torch
from torchvision.transforms import Normalize

from benchmarks.contest import Contest, Work
from benchmarks.inputs import HAS_FFCV, MEAN, STD, Inputs
from benchmarks.loader import data_loader, ours
from benchmarks.plain_data import ResizedCrops
from fastood import Recipe
from fastood.beton.reader import Beton
from fastood.data.sources import Streamed
from fastood.system.host import best_device, own_cores

CROP, BATCH = 224, 64
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


@contextmanager
def on_cores(recipe: Recipe, count: int) -> Iterator[Work]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    torch.set_num_threads(count)
    with ours(recipe) as work:
        yield work


@contextmanager
def without_ffcv(recipe: Recipe) -> Iterator[Work]:
    with patch.dict("sys.modules", ffcv=None), ours(recipe) as work:
        yield work


@contextmanager
def decoding_alone(path: Path) -> Iterator[Work]:
    source = Streamed(Beton(path), best_device())
    steps = np.array_split(np.arange(len(source.beton)), len(source.beton) // BATCH)
    yield lambda: sum(len(step) for step, _ in zip(steps, source.read(steps), strict=True))


@contextmanager
def torch_loader(files: list[Path]) -> Iterator[Work]:
    loader, device = data_loader(ResizedCrops(files, CROP), BATCH), best_device()
    yield lambda: sum(len(images.to(device, non_blocking=True)) for images, _ in loader)


@contextmanager
def stock_ffcv(beton: Path, crop: int = CROP, more: Sequence[object] = ()) -> Iterator[Work]:
    import ffcv
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder

    device, mean, std = best_device(), 255 * np.array(MEAN), 255 * np.array(STD)
    steps = [RandomResizedCropRGBImageDecoder((crop, crop), SCALE, RATIO), transforms.RandomHorizontalFlip()]
    steps += more
    if device.type == "cuda":  # Send bytes, and normalise there.
        steps += [transforms.ToTensor(), transforms.ToDevice(device, non_blocking=True)]
        steps += [transforms.ToTorchImage(), transforms.Convert(torch.float32), Normalize([*mean], [*std])]
    else:
        steps += [transforms.NormalizeImage(mean, std, np.float32), transforms.ToTensor()]
    pipelines = {"image": steps, "label": [IntDecoder(), transforms.ToTensor()]}
    workers, order = min(own_cores(), numba.config.NUMBA_NUM_THREADS), ffcv.loader.OrderOption.RANDOM
    loader = ffcv.Loader(str(beton), BATCH, workers, os_cache=True, order=order, pipelines=pipelines)
    yield lambda: sum(len(images) for images, _ in loader)


@contextmanager
def dali(files: list[Path]) -> Iterator[Work]:
    """As in its ResNet-50 example, which decodes only the crop. Its batches are not copied out."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=own_cores(), device_id=None)
    def steps() -> object:
        jpegs, labels = fn.readers.file(files=list(map(str, files)), random_shuffle=True, initial_fill=BATCH)
        images = fn.decoders.image_random_crop(jpegs, random_area=SCALE, random_aspect_ratio=RATIO)
        images = fn.resize(images, size=[CROP, CROP], interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = ([255 * value for value in each] for each in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip()), labels

    pipeline = steps()
    pipeline.build()
    yield lambda: sum(len(pipeline.run()[0]) for _ in range(len(files) // BATCH))


def contests(inputs: Inputs) -> Iterator[Contest]:
    recipe = inputs.resized_crop_recipe(CROP, BATCH)
    baselines = {
        "DataLoader, original files": partial(torch_loader, inputs.original_files),
        "DataLoader, shrunken files": partial(torch_loader, inputs.shrunken_files),
    }
    if HAS_FFCV:
        baselines["stock FFCV"] = partial(stock_ffcv, inputs.shaped_photos)
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        baselines["DALI on the CPU"] = partial(dali, inputs.shrunken_files)
    baselines["fastood, decoding alone"] = partial(decoding_alone, inputs.shaped_photos)
    if HAS_FFCV:
        baselines["fastood without ffcv"] = partial(without_ffcv, recipe)
    for count in (2**power for power in range((own_cores() - 1).bit_length())):
        baselines[f"fastood on {count} of the cores"] = partial(on_cores, recipe, count)
    targets = {"DataLoader, original files": 5, "stock FFCV": 1.4, "DALI on the CPU": 2}
    yield Contest("224 px resized crops, batches of 64", partial(ours, recipe), baselines, targets, warm_up=1)
