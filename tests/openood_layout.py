"""A tiny likeness of OpenOOD's download, and its preprocessing as torchvision does it."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from fastood.converters.openood_lists import LABELLED


def write_download(data, benchmark, counts, side):
    """`counts` has the images of a list by role. A class is a colour under noise."""
    random = np.random.default_rng(0)
    colours = random.integers(40, 216, (benchmark.classes, 3))
    (lists := data / "benchmark_imglist" / benchmark.name).mkdir(parents=True)
    for each in {each.name: each for each in benchmark.lists}.values():
        (data / each.root / each.name).mkdir(parents=True)
        lines = []
        for at in range(counts.get(each.role, counts["other"])):
            label = at % benchmark.classes if each.role in LABELLED else -1
            colour = colours[label] if label >= 0 else random.integers(0, 256, 3)
            shape = random.integers(side // 2, side * 2, 2) if at % 3 else (side, side)
            pixels = random.normal(colour, random.uniform(5, 60), (*shape, 3)).clip(0, 255).astype(np.uint8)
            name = f"{each.name}/{at}.{'png' if at % 2 else 'jpg'}"
            _save(Image.fromarray(pixels), data / each.root / name, odd=label < 0 and at < 3)
            lines.append(f"{name} {label} \n")
        (lists / f"{each.name}.txt").write_text("".join(lines))


def _save(image, path, odd):
    """An odd file has what OpenOOD ignores: an orientation, or transparency."""
    exif = Image.Exif()
    if odd and path.suffix == ".png":
        image.putalpha(100)
    elif odd:
        image, exif[0x0112] = image.convert("L"), 6
    image.save(path, exif=exif)


def read_list(data, benchmark, name, resize):
    """The normalised images and their labels."""
    root = next(each.root for each in benchmark.lists if each.name == name)
    lines = (data / "benchmark_imglist" / benchmark.name / f"{name}.txt").read_text().splitlines()
    steps = [transforms.Resize(resize), transforms.CenterCrop(benchmark.crop)] if resize else []
    prepare = transforms.Compose(
        [*steps, transforms.ToTensor(), transforms.Normalize(benchmark.mean, benchmark.std)]
    )
    images = [prepare(Image.open(data / root / line.split()[0]).convert("RGB")) for line in lines]
    return torch.stack(images), np.array([int(line.split()[1]) for line in lines])
