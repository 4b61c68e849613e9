"""`python -m benchmarks.memory`: the peak memory of a whole run, by the number of classes and the score."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet, write_beton

SETS = {"train": 20_000, "test": 10_000, "ood": 1000}
SIDE = 8
SCORES = {"default scores": "null", "`mahalanobis`": "mahalanobis", "`knn`": "knn"}
RECIPE = """
data: {train: train.beton, test: test.beton, ood: {noise: ood.beton}}
model: {name: small-cnn}
optim: {epochs: 1}
"""


def write_sets(folder: Path, classes: int) -> None:
    paths, random = [(str(number),) for number in range(classes)], np.random.default_rng(0)
    for name, count in SETS.items():
        pixels = random.integers(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8)
        samples = (Sample(str(at), image, at % classes) for at, image in enumerate(pixels))
        write_beton(ImageSet(samples, count, paths), folder / f"{name}.beton")
    (folder / "recipe.yaml").write_text(RECIPE)


def peak_megabytes(folder: Path, scores: str) -> float:
    command = sys.executable, "-m", "fastood", "train", "recipe.yaml", f"output={scores}-run"
    process = subprocess.Popen([*command, f"eval.scores={scores}"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    lines = ["| Classes | " + " | ".join(SCORES) + " |", "| ---: |" + " ---: |" * len(SCORES)]
    for classes in (100, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_sets(folder := Path(scratch), classes)
            peaks = [f"{peak_megabytes(folder, scores):,.0f} MB" for scores in SCORES.values()]
        lines.append(f"| {classes:,} | {' | '.join(peaks)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
