"""Photographs of made-up parts: each class is a pattern under its own noise."""

import numpy as np
from PIL import Image

import fastood

SIZE = 16
KEYS = ["model.name=small-cnn", "model.freeze=true"]
SMALL = "--size", SIZE, *KEYS  # For the command.
CLASSES = ["bolt", "nut", "washer"]


def parts(name, count, seed=0):
    pattern = (
        np.random.default_rng(list(name.encode())).integers(40, 216, (2, 2, 3)).repeat(8, 0).repeat(8, 1)
    )
    random = np.random.default_rng([seed, *name.encode()])
    noise = random.normal(0, 12, (count, 4, 4, 3)).repeat(4, 1).repeat(4, 2)
    return (pattern + noise + random.normal(0, 30, (count, SIZE, SIZE, 3))).clip(0, 255).astype(np.uint8)


def save_parts(folder, counts, seed=0, change=lambda pixels: pixels):
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for at, pixels in enumerate(parts(name, count, seed)):
            Image.fromarray(change(pixels)).save(folder / name / f"{seed}-{at:03}.png")
    return folder


def build_line(folder):
    photos = save_parts(folder / "photos", dict.fromkeys(CLASSES, 40))
    fastood.build(photos, folder / "run", size=SIZE, overrides=KEYS)
    return folder
