"""`python -m benchmarks.waiting`: how long whole commands take, and how training fares beside other work."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from PIL import Image

import fastood
from fastood.system.host import own_cores
from fastood.system.sharing import SPIN_KEY

FLOOR = "import torch, accelerate, numba; torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1)"
FLOOR_TITLE = "Importing torch, accelerate and numba, and making an optimiser"
USUAL_SPINS = "300000"  # OpenMP's own default.
RECIPE = """\
data: {train: toy.beton, test: test.beton, ood: {other: other.beton}, augment: {pad: 2, flip: true}}
model: {name: small-cnn}
optim: {epochs: 1}
"""
FASTOOD = "-m", "fastood"


def write_inputs(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, count in {"toy": 400, "test": 200, "other": 200, "long": 4000}.items():
        pixels = random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        fastood.convert(pixels, folder / f"{name}.beton", labels=np.arange(count) % 10)
    Image.fromarray(pixels[0]).save(folder / "image.png")
    (folder / "toy.yaml").write_text(RECIPE)


def python(folder: Path, arguments: Sequence[str], **environment: str) -> tuple[float, str]:
    """Returns the seconds, and the progress that was printed."""
    began, command = perf_counter(), [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return perf_counter() - began, done.stderr


def commands(run: str) -> dict[str, list[str]]:
    return {
        FLOOR_TITLE: ["-c", FLOOR],
        "`train`": [*FASTOOD, "train", "toy.yaml", f"output={run}"],
        "`eval`": [*FASTOOD, "eval", run],
        "`report`": [*FASTOOD, "report", run],
        "`predict`, one image": [*FASTOOD, "predict", run, "image.png"],
        "`sweep`, five seeds": [*FASTOOD, "sweep", "toy.yaml", "--seeds=0,1,2,3,4", f"output={run}-sweep"],
    }


def print_commands(folder: Path, rounds: int) -> None:
    cache = {"NUMBA_CACHE_DIR": str(folder / "numba")}
    cold = python(folder, commands("cold")["`train`"], **cache)[0]
    seconds: dict[str, list[float]] = {title: [] for title in commands("")}
    for number in range(rounds):
        for title, arguments in commands(f"run-{number}").items():
            seconds[title].append(python(folder, arguments, **cache)[0])
    floor = median(seconds[FLOOR_TITLE])
    print("| Command | Seconds | Times the first row |\n| --- | ---: | ---: |")
    for title, each in (seconds | {"The first `train` after installing": [cold]}).items():
        print(f"| {title} | {median(each):.1f} | {median(each) / floor:.2f} |")


@contextmanager
def busy_processes() -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(own_cores())]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def training_rate(folder: Path, **environment: str) -> float:
    """Images a second, by the run's own log. The first epoch warms up."""
    output = tempfile.mkdtemp(dir=folder)
    arguments = *FASTOOD, "train", "toy.yaml", "data.train=long.beton", "optim.epochs=4", f"output={output}"
    log = python(folder, arguments, **environment)[1]
    rates = [float(each.replace(",", "")) for each in re.findall(r"^Epoch .* ([\d,]+) img/s", log, re.M)[1:]]
    return len(rates) / sum(1 / rate for rate in rates)


def print_sharing(folder: Path, rounds: int) -> None:
    rates = []
    for _ in range(rounds):
        usual, quiet = training_rate(folder, **{SPIN_KEY: USUAL_SPINS}), training_rate(folder)
        with busy_processes():
            rates.append((quiet / usual, training_rate(folder) / quiet))
    titles = (
        "Quiet, over the rate with OpenMP's usual spinning",
        "Beside a busy process a core, over the quiet rate",
    )
    print("\n| Training | Ratio |\n| --- | ---: |")
    for title, each in zip(titles, zip(*rates, strict=True), strict=True):
        print(f"| {title} | {median(each):.2f} ({min(each):.2f} to {max(each):.2f}) |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.waiting", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["commands", "sharing"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        if options.only != "sharing":
            print_commands(Path(scratch), options.rounds)
        if options.only != "commands":
            print_sharing(Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
