"""`python -m benchmarks.upkeep`: the speed of `build --from`, `scan`, `serve` and an int8 export."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from PIL import Image

import fastood
from benchmarks.domains import Images, gathered, shuffled_classes
from benchmarks.holdouts import BUILT_FROM, FRESH
from fastood.images.preparing import cropped
from fastood.system.host import own_cores

FASTOOD = [sys.executable, "-m", "fastood"]
CLIENTS, REQUESTS, ROUNDS = 32, 256, 3


def command(*arguments: object) -> tuple[float, float]:
    """Its seconds from start to exit, and its peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [*FASTOOD, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: fastood {' '.join(map(str, arguments))}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def update(classes: Images, scratch: Path, size: int) -> None:
    *old, new = list(classes)[:17]
    photos = gathered({name: classes[name][:125] for name in old}, scratch / "photos")
    first, _ = command("build", photos, scratch / "old", "--size", size)
    gathered({new: classes[new][:15]}, photos)
    second, _ = command("build", photos, scratch / "new", "--from", scratch / "old")
    print(f"build: {first:.1f} s. With 15 more, --from: {second:.1f} s, {second / first:.2f} of that.")


def scaling(classes: Images, scratch: Path, size: int) -> None:
    """The last class is a new kind. At a small `size` the backbone does not hide the rest."""
    *known, new = classes
    fastood.build(
        gathered({name: classes[name][:100] for name in known}, scratch / "photos"),
        scratch / "run",
        size=size,
    )
    for count in (2000, 20_000):
        folder = gathered(
            {name: files[100:][: count // len(classes)] for name, files in classes.items()},
            scratch / f"{count}",
        )
        spent, memory = command("scan", scratch / "run", folder, "--output", scratch / "scan")
        groups = json.loads((scratch / "scan/scan.json").read_bytes())["groups"]
        sizes = [(len(each["images"]), sum(f"/{new}/" in path for path in each["images"])) for each in groups]
        print(
            f"scan of {count:,}: {spent:.1f} s, {memory:,.0f} MB. Each group's size and new images: {sizes}"
        )


def serve(classes: Images, scratch: Path, size: int) -> None:
    known = dict(islice(classes.items(), 5))
    photos = gathered({name: files[:BUILT_FROM] for name, files in known.items()}, scratch / "photos")
    detector = fastood.build(photos, scratch / "run", size=size)
    files = list(islice(cycle(file for each in known.values() for file in each[BUILT_FROM:]), REQUESTS))
    arguments = [*FASTOOD, "serve", str(scratch / "run"), "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        port = int(re.findall(r":(\d+)/", server.stderr.readline())[0])
        statuses = []

        def client(own: list[Path]) -> None:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                for file in own:
                    connection.request("POST", "/predict", file.read_bytes())
                    (response := connection.getresponse()).read()
                    statuses.append(response.status)

        try:
            with ThreadPoolExecutor(CLIENTS) as pool:
                shares = [files[at::CLIENTS] for at in range(CLIENTS)]
                rounds = [
                    (
                        seconds(lambda: detector.predict(files)),
                        seconds(lambda: list(pool.map(client, shares))),
                    )
                    for _ in range(ROUNDS)
                ]
        finally:
            server.terminate()
    alone, served = (REQUESTS / median(each) for each in zip(*rounds, strict=True))
    print(f"predict: {alone:.1f} images/s. serve: {served:.1f}, {served / alone:.2f} of that.")
    print(f"Answered: {statuses.count(200):,} of {ROUNDS * REQUESTS:,}.")


def int8(classes: Images, scratch: Path, size: int) -> None:
    """The last class is a new kind."""
    known = list(classes)[:-1]
    photos = gathered({name: classes[name][:BUILT_FROM] for name in known}, scratch / "photos")
    detector, file = fastood.build(photos, scratch / "run", size=size), scratch / "int8.onnx"
    verdicts, options = detector.export(file, int8=True)["verdicts"], onnxruntime.SessionOptions()
    options.intra_op_num_threads = own_cores()
    session = onnxruntime.InferenceSession(file, options)

    def by_the_file(path: Path) -> str:
        return verdicts[
            session.run(["verdict"], {"images": cropped(detector.preprocessing, path)[None]})[0][0]
        ]

    fresh = [path for files in classes.values() for path in files[BUILT_FROM:][:FRESH]]
    same = np.mean([by_the_file(Path(each["path"])) == each["verdict"] for each in detector.predict(fresh)])
    some = fresh[:20]
    ratios = [
        seconds(lambda: list(map(detector.predict, some))) / seconds(lambda: list(map(by_the_file, some)))
        for _ in range(ROUNDS)
    ]
    print(f"int8: {median(ratios):.2f} times as fast as predict, {file.stat().st_size / 1e6:.0f} MB.")
    print(f"The same verdict for {same:.1%} of {len(fresh):,} fresh images.")


def decoding(classes: Images, scratch: Path, size: int) -> None:
    known = {name: files[:10] for name, files in islice(classes.items(), 2)}
    steps = fastood.build(gathered(known, scratch / "photos"), scratch / "run", size=size).preprocessing
    whole = replace(steps, preparation=replace(steps.preparation, reduced=False))
    small = [
        np.asarray(Image.open(file).convert("RGB").resize((100, 100)))
        for files in classes.values()
        for file in files
    ]
    rows = np.array(list(islice(cycle(small), 40 * 60))).reshape(40, 60, 100, 100, 3)
    Image.fromarray(rows.swapaxes(1, 2).reshape(4000, 6000, 3)).save(
        file := scratch / "large.jpg", quality=90
    )
    ratios = [
        seconds(lambda: cropped(whole, file)) / seconds(lambda: cropped(steps, file)) for _ in range(ROUNDS)
    ]
    print(f"A JPEG of 24 megapixels is prepared {median(ratios):.1f} times as fast by a reduced decode.")


def main(arguments: list[str]) -> None:
    measures = {each.__name__: each for each in (update, scaling, serve, int8, decoding)}
    parser = argparse.ArgumentParser("python -m benchmarks.upkeep", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("domains", type=Path, nargs="+", help="each has a folder for each class")
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args(arguments)
    classes = {name: files for domain in options.domains for name, files in shuffled_classes(domain).items()}
    with tempfile.TemporaryDirectory() as scratch:
        measures[options.measure](classes, Path(scratch), options.size)


if __name__ == "__main__":
    main(sys.argv[1:])
