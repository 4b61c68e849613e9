"""`python -m benchmarks.gpu_kit`: the wheels and real images that a GPU host with no network lacks."""

import argparse
import io
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fastood.cli.exits import short_errors
from fastood.converters.encoding import Sample
from fastood.converters.folder import folder_images
from fastood.converters.noise import noise_images
from fastood.converters.writer import ImageSet, write_beton
from fastood.images.finding import find_images
from fastood.images.opening import open_rgb, resize
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation

KIT = Path(__file__).parent.parent / "gpu-kit"
LIMIT = 60 << 20  # The checkout has the rest of 64 MiB.
PHOTO_BYTES = 4 << 20
# With what they depend on, these are all that a host made for torch tends to lack, or has too old.
PACKAGES = ("filelock", "pydantic", "simplejpeg")
ON_THE_HOST = "numpy-*.whl"
PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
# A sheet is a JPEG of tiles. Without chroma subsampling no block spans two, so none bleeds into the next.
TILE, COLUMNS = 32, 50
QUALITIES = range(98, 59, -1)
NOISE_IMAGES = 10_000


def gather(sets: dict[str, ImageSet], photos: Path, python: str, kit: Path) -> None:
    """`sets` go by the paths of their betons below `data.root`, less the suffix."""
    photo_names, sheets, index = find_images(photos), {}, {}
    for name, images in sets.items():
        samples = list(images.samples)
        sheets[name] = _sheet([resize(open_rgb(each.image), Preparation(TILE)) for each in samples])
        index[name] = {"paths": images.paths, "labels": [each.label for each in samples]}
    for part in ("wheels", "sheets", "photos"):
        shutil.rmtree(kit / part, ignore_errors=True)
        (kit / part).mkdir(parents=True)
    _download_wheels(python, kit / "wheels")
    for number, name in enumerate(photo_names):
        if _size(kit / "photos") + (photos / name).stat().st_size <= PHOTO_BYTES:
            shutil.copyfile(photos / name, kit / "photos" / f"{number}{Path(name).suffix}")
    if not _size(kit / "photos"):
        raise InputError(f"{photos} has no photograph of at most {PHOTO_BYTES >> 20} MiB. Give smaller ones.")
    (kit / "sheets/index.json").write_text(json.dumps(index))
    quality, encoded = _best_that_fits(sheets, LIMIT - _size(kit))
    for number, content in enumerate(encoded):
        (kit / f"sheets/{number}.jpg").write_bytes(content)
    (kit / "quality.txt").write_text(str(quality))
    print(f"{kit} holds {_size(kit) / 2**20:.1f} MiB, with the 32 px images at JPEG quality {quality}.")


def unpack(kit: Path, root: Path, most: int | None = None) -> None:
    """Betons below `root`, where the shipped recipes look. Each has about `most` images, or all."""
    for number, (name, entry) in enumerate(json.loads((kit / "sheets/index.json").read_text()).items()):
        rows = np.asarray(Image.open(kit / f"sheets/{number}.jpg")).reshape(-1, TILE, COLUMNS, TILE, 3)
        tiles, labels = rows.swapaxes(1, 2).reshape(-1, TILE, TILE, 3), entry["labels"]
        chosen = range(0, len(labels), max(1, len(labels) // (most or len(labels))))
        samples = (Sample(str(at), tiles[at], labels[at]) for at in chosen)
        write_beton(ImageSet(samples, len(chosen), entry["paths"]), root / f"{name}.beton")
    for kind in ("gaussian", "uniform"):
        write_beton(noise_images(kind, TILE, most or NOISE_IMAGES), root / f"noise-32/{kind}.beton")


def _sheet(images: list[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (COLUMNS * TILE, -(-len(images) // COLUMNS) * TILE))
    for at, image in enumerate(images):
        sheet.paste(image, (at % COLUMNS * TILE, at // COLUMNS * TILE))
    return sheet


def _best_that_fits(sheets: dict[str, Image.Image], room: int) -> tuple[int, list[bytes]]:
    def encoded(quality: int) -> Iterator[bytes]:
        for sheet in sheets.values():
            sheet.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:4:4")
            yield file.getvalue()

    for quality in QUALITIES:
        if sum(map(len, files := list(encoded(quality)))) <= room:
            return quality, files
    raise InputError(f"The images do not fit in {LIMIT >> 20} MiB at quality {QUALITIES[-1]}. Give fewer.")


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
