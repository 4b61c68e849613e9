"""`python -m benchmarks.build_scaling`: the time and memory of `fastood build` as images and classes grow."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.domains import Images, shuffled_classes, stored_name

# Images, and the number of parts that each of the folder's classes is dealt into.
CASES = (2_000, 1), (20_000, 1), (20_000, 100)


def measure(classes: Images, images: int, parts: int, size: int) -> tuple[float, float]:
    """Seconds, and the largest process's GB."""
    with tempfile.TemporaryDirectory() as scratch:
        photos, run = Path(scratch, "photos"), Path(scratch, "run")
        for name, files in classes.items():
            for at, file in enumerate(files[: images // len(classes)]):
                link = photos / stored_name(f"{name}-{at % parts}", file)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.resolve())
        command = [sys.executable, "-m", "fastood", "build", str(photos), str(run), "--size", str(size)]
        start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The build failed.")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.build_scaling", description=__doc__)
    parser.add_argument("photos", type=Path, help="ten class folders of 2,000 images or more")
    parser.add_argument(
        "--size", type=int, default=28, help="a small one keeps the backbone from hiding the rest"
    )
    options = parser.parse_args(arguments)
    classes = shuffled_classes(options.photos)
    print("| Images | Classes | Seconds | GB |\n| ---: | ---: | ---: | ---: |")
    for images, parts in CASES:
        seconds, memory = measure(classes, images, parts, options.size)
        print(f"| {images:,} | {len(classes) * parts:,} | {seconds:.0f} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
