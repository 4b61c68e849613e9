"""`python -m benchmarks.scale`: time and memory as a set of small JPEGs grows to ImageNet's count."""

import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

import fastood
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet, write_beton
from fastood.system.preparation import Preparation

COUNTS = (130_000, 1_300_000)
CLASSES = 1000
COLUMNS = ("Converting", "First opening", "Later openings", "An epoch's plan", "A streamed epoch")


def measured(work: Callable[[], object]) -> str:
    """Seconds, and this process's peak of private memory. A mapped file's pages are the system's cache."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.005):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    (watcher := threading.Thread(target=watch)).start()
    began = perf_counter()
    work()
    seconds = perf_counter() - began
    done.set()
    watcher.join()
    return f"{seconds:.2f} s, {peak[0] / 1e6:,.0f} MB"


def convert(path: Path, count: int) -> list[str]:
    noise = np.random.default_rng(0).integers(256, size=(4096, 48, 3), dtype=np.uint8)
    samples = (
        Sample(f"{at % CLASSES}/{at}.jpg", noise[at % 4000 :][: 32 + at % 17, : 32 + at % 13], at % CLASSES)
        for at in range(count)
    )
    images = ImageSet(samples, count, [(str(number),) for number in range(CLASSES)])
    return [measured(lambda: write_beton(images, path, Preparation(fit="keep"), 90))]


def load(path: Path) -> list[str]:
    os.environ["XDG_CACHE_HOME"] = str(path.parent)
    data = {"train": path, "test": path, "source": "streamed", "augment": {"crop": 32, "resized_crop": {}}}
    recipe, make = fastood.Recipe(output=path.parent, data=data, optim={"batch_size": 256}), fastood.Loader
    cells = [measured(lambda: make(recipe)) for _ in range(2)]
    next((loader := make(recipe)).epoch(0))  # Loads the compiled code.
    cells.append(measured(lambda: loader._batches.sampler.plan(1)))
    return [*cells, measured(lambda: sum(1 for _ in loader.epoch(1)))]


def main() -> None:
    lines = ["| Images | File | " + " | ".join(COLUMNS) + " |", "|" + " ---: |" * (2 + len(COLUMNS))]
    spawn = multiprocessing.get_context("spawn")
    for count in COUNTS:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
        ):
            path = Path(scratch, "set.beton")
            cells = fresh.submit(convert, path, count).result() + fresh.submit(load, path).result()
            lines.append(f"| {count:,} | {path.stat().st_size / 1e6:,.0f} MB | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
