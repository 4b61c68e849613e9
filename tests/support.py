"""Small generated betons and recipes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from fastood import Recipe
from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet, write_beton
from fastood.kernels import operations as op
from fastood.kernels.pack import pack_table
from fastood.kernels.warping import OVERRUN
from fastood.system.preparation import Preparation

ROOT = Path(__file__).parent.parent
SIDE = 12
LEVELS = ("group", "class")
PATHS = [
    ("animal", "cat"),
    ("animal", "dog"),
    ("animal", "fox"),
    ("plant", "oak"),
    ("vehicle", "bus"),
    ("vehicle", "car"),
]
KNOWN = ["cat", "dog", "bus", "car"]
COLOURS = {
    "cat": (220, 40, 40),
    "dog": (40, 220, 40),
    "fox": (130, 130, 40),
    "oak": (120, 120, 120),
    "bus": (40, 40, 220),
    "car": (220, 220, 220),
}
RECIPE = """\
output: {folder}/unused
data:
  root: {folder}
  train: train.beton
  test: test.beton
  val_fraction: 0.2
  holdout: {{group: [plant], class: [fox]}}
  outliers: outliers.beton
  outlier_val_fraction: 0.2
  ood: {{noise: noise.beton, dark: dark.beton}}
  augment: {{crop: 10, pad: 1, flip: true}}
model: {{name: small-cnn}}
optim: {{epochs: 2, batch_size: 16, lr: 0.05}}
eval: {{scores: [msp, energy, cos]}}
runtime: {{compile: false}}
"""


def write_images(path, images, labels=None, paths=(), levels=("class",), jpeg=None, fit="stretch", size=None):
    labels = [-1] * len(images) if labels is None else labels
    samples = [Sample(f"{at}.png", image, int(labels[at])) for at, image in enumerate(images)]
    write_beton(ImageSet(samples, len(samples), paths, levels), path, Preparation(size, fit), jpeg)
    return path


def random_images(count, seed=0, height=SIDE, width=SIDE, top=256):
    return np.random.default_rng(seed).integers(0, top, (count, height, width, 3), dtype=np.uint8)


def shaped_images(count, seed=0, least=8, most=40):
    sides = np.random.default_rng(seed).integers(least, most + 1, (count, 2))
    return [random_images(1, seed * 1000 + at, *shape)[0] for at, shape in enumerate(sides)]


def packed(images):
    table = pack_table(np.array([image.shape[:2] for image in images]))
    return torch.from_numpy(np.concatenate([table, *(image.ravel() for image in images)]))


def after_our_operations(operations, image, fill):
    """Also checks that nothing is written outside the memory that was promised."""
    height, width = image.shape[:2]
    memory = np.full(64 + image.size + OVERRUN + 64, 7, np.uint8)
    scratch = np.full(op.scratch_bytes(height, width) + 64, 7, np.uint8)
    memory[64 : 64 + image.size] = image.ravel()
    fill = np.array(fill, np.uint8)
    op.apply_operations(operations, memory.ctypes.data + 64, height, width, fill, scratch.ctypes.data)
    assert (np.concatenate([memory[:64], memory[-64:], scratch[-64:]]) == 7).all()
    return memory[64 : 64 + image.size].reshape(image.shape)


def coloured_images(paths, per_class, seed):
    """Each class is a colour under noise, which a network learns in a few steps."""
    labels = np.repeat(np.arange(len(paths)), per_class)
    colours = np.array([COLOURS[path[-1]] for path in paths])[labels, None, None]
    noise = np.random.default_rng(seed).normal(0, 25, (len(labels), SIDE, SIDE, 3))
    return (colours + noise).clip(0, 255).astype(np.uint8), labels


def write_toy_data(folder):
    write_images(folder / "train.beton", *coloured_images(PATHS, 30, 1), PATHS, LEVELS)
    # 43 known test images, a prime number, which no count of processes divides.
    write_images(folder / "test.beton", *coloured_images(PATHS, [11, 11, 5, 5, 11, 10], 2), PATHS, LEVELS)
    write_images(folder / "outliers.beton", random_images(50, 3))
    write_images(folder / "noise.beton", random_images(23, 4))
    write_images(folder / "dark.beton", random_images(17, 5, top=60))
    (folder / "recipe.yaml").write_text(RECIPE.format(folder=folder))


def toy_recipe(data, *overrides):
    return Recipe.from_yaml(data / "recipe.yaml", [str(each) for each in overrides])


def run_command(*arguments, **options):
    """`fastood` in a process of its own."""
    command = [sys.executable, "-m", "fastood", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def assert_same_weights(one, other):
    ours, theirs = load_file(one / "model.safetensors"), load_file(other / "model.safetensors")
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not ours[name].equal(theirs[name])] == []


def pixels_of(path):
    beton = Beton(path)
    decoder(beton)(np.arange(len(beton)), pixels := np.empty((len(beton), *beton.shape, 3), np.uint8))
    return pixels


def save_all(folder, images):
    folder.mkdir(parents=True)
    for at, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{at:03}.png")
    return folder
