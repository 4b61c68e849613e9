"""`python -m benchmarks.gpu_kit`: the wheels and real images that a GPU host with no network lacks."""

import argparse
import io
import json
import math
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from fastood.cli.exits import short_errors
from fastood.converters.encoding import Sample
from fastood.converters.folder import folder_images
from fastood.converters.noise import noise_images
from fastood.converters.workers import Workers
from fastood.converters.writer import ImageSet, write_beton
from fastood.images.finding import find_images
from fastood.images.opening import open_rgb
from fastood.images.resizing import resized
from fastood.system.errors import InputError
from fastood.system.files import write_bytes
from fastood.system.preparation import Preparation

KIT = Path(__file__).parent.parent / "gpu-kit"
# The kit's folders 1, 2, ... can travel one by one, each beside the checkout in an upload of 64 MiB.
PART_BYTES = 56 << 20
PHOTO_BYTES = 4 << 20
# With what they depend on, these are all that a host made for torch tends to lack, or has too old.
PACKAGES = ("filelock", "pillow", "pydantic", "simplejpeg")
ON_THE_HOST = "numpy-*.whl"
PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
# A sheet is a lossless WebP of tiles, which is far smaller than a PNG of each.
TILE, COLUMNS, SHEET_TILES = 32, 50, 2500
NOISE_IMAGES = 10_000


def gather(sets: dict[str, ImageSet], photos: Path, python: str, kit: Path) -> None:
    """`sets` go by the paths of their betons below `data.root`, less the suffix."""
    photo_names, first = find_images(photos), kit / "1"
    shutil.rmtree(kit, ignore_errors=True)
    (first / "photos").mkdir(parents=True)
    for number, name in enumerate(photo_names):
        if _size(first / "photos") + (photos / name).stat().st_size <= PHOTO_BYTES:
            shutil.copyfile(photos / name, first / "photos" / f"{number}{Path(name).suffix}")
    if not _size(first / "photos"):
        raise InputError(f"{photos} has no photograph of at most {PHOTO_BYTES >> 20} MiB. Give smaller ones.")
    _download_wheels(python, first / "wheels")
    index, part = {}, 1
    for name, images in sets.items():
        samples, sheets = list(images.samples), []
        for start in range(0, len(samples), SHEET_TILES):
            sheet = _sheet(samples[start : start + SHEET_TILES])
            part += _size(kit / str(part)) + len(sheet) > PART_BYTES
            sheets.append(f"{part}/{name.replace('/', '-')}-{start}.webp")
            write_bytes(kit / sheets[-1], sheet)
        index[name] = {"paths": images.paths, "labels": [each.label for each in samples], "sheets": sheets}
    (first / "index.json").write_text(json.dumps(index))
    print(f"{kit} holds {_size(kit) / 2**20:.1f} MiB in {part} parts.")


def unpack(kit: Path, root: Path, most: int | None = None) -> None:
    """Betons below `root`, where the shipped recipes look. Each has about `most` images, or all."""
    index = json.loads((kit / "1/index.json").read_text())
    if absent := [each for entry in index.values() for each in entry["sheets"] if not (kit / each).exists()]:
        raise InputError(f"{kit} lacks {absent[0]}. Copy all of its parts.")
    with closing(Workers()) as workers, ThreadPoolExecutor() as threads:
        for name, entry in index.items():
            tiles = np.concatenate(list(threads.map(_tiles, (kit / each for each in entry["sheets"]))))
            labels = entry["labels"]
            chosen = range(0, len(labels), max(1, len(labels) // (most or len(labels))))
            samples = (Sample(str(at), tiles[at], labels[at]) for at in chosen)
            images = ImageSet(samples, len(chosen), entry["paths"])
            write_beton(images, root / f"{name}.beton", workers=workers)
        for kind in ("gaussian", "uniform"):
            images = noise_images(kind, TILE, most or NOISE_IMAGES)
            write_beton(images, root / f"noise-32/{kind}.beton", workers=workers)


def _sheet(samples: list[Sample]) -> bytes:
    sheet = Image.new("RGB", (COLUMNS * TILE, math.ceil(len(samples) / COLUMNS) * TILE))
    for at, sample in enumerate(samples):
        tile = resized(open_rgb(sample.image), Preparation(TILE).steps)
        sheet.paste(tile, (at % COLUMNS * TILE, at // COLUMNS * TILE))
    sheet.save(file := io.BytesIO(), "WEBP", lossless=True)
    return file.getvalue()


def _tiles(sheet: Path) -> np.ndarray:
    rows = np.asarray(Image.open(sheet)).reshape(-1, TILE, COLUMNS, TILE, 3)
    return rows.swapaxes(1, 2).reshape(-1, TILE, TILE, 3)


def _download_wheels(python: str, folder: Path) -> None:
    target = [f"--python-version={python}", *(f"--platform={each}" for each in PLATFORMS)]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", *target]
    subprocess.run([*command, f"--dest={folder}", *PACKAGES], check=True)
    for wheel in folder.glob(ON_THE_HOST):
        wheel.unlink()


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _unlabelled(folder: Path) -> ImageSet:
    samples = [Sample(name, folder / name) for name in find_images(folder)]
    return ImageSet(samples, len(samples))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_kit", description=__doc__)
    parser.add_argument("--cifar10", type=Path, required=True, help="has train/ and test/, in class folders")
    parser.add_argument("--cifar100", type=Path, required=True, help="CIFAR-100's test images")
    parser.add_argument("--tinyimagenet", type=Path, required=True, help="TinyImageNet's validation images")
    parser.add_argument("--photos", type=Path, required=True, help="any folder of photographs")
    parser.add_argument("--python", default="3.12", help="the host's version")
    options = parser.parse_args()
    with short_errors():
        sets = {f"cifar10/{split}": folder_images(options.cifar10 / split) for split in ("train", "test")}
        sets["cifar100/test"] = _unlabelled(options.cifar100)
        sets["tinyimagenet/test"] = _unlabelled(options.tinyimagenet)
        gather(sets, options.photos, options.python, KIT)


if __name__ == "__main__":
    main()
