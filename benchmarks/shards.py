"""`python -m benchmarks.shards`: converting the same images from a folder, Parquet and tar shards."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import datasets
import webdataset

from benchmarks.domains import gathered, shuffled_classes
from benchmarks.upkeep import ROUNDS, command

SHARDS = 4


def write_shards(folder: Path, scratch: Path) -> None:
    names = sorted(each.name for each in folder.iterdir())
    rows = [(file, label) for label, name in enumerate(names) for file in sorted((folder / name).iterdir())]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=names)})
    for kind in ("parquet", "webdataset"):
        (scratch / kind).mkdir()
    for number in range(SHARDS):
        own = rows[number::SHARDS]
        columns = {
            "image": [{"bytes": file.read_bytes(), "path": file.name} for file, _ in own],
            "label": [label for _, label in own],
        }
        datasets.Dataset.from_dict(columns, features).to_parquet(scratch / f"parquet/{number}.parquet", 100)
        with (scratch / f"webdataset/{number}.tar").open("wb") as tar, webdataset.TarWriter(tar) as writer:
            for at, (file, label) in enumerate(own):
                writer.write({"__key__": f"{number}-{at}", file.suffix[1:]: file.read_bytes(), "cls": label})


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shards", description=__doc__)
    parser.add_argument("images", type=Path, help="has a folder for each class")
    parser.add_argument("--size", type=int, default=32)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as name:
        scratch, kinds = Path(name), ("folder", "parquet", "webdataset")
        write_shards(gathered(shuffled_classes(options.images), scratch / "folder"), scratch)
        rounds = [
            [command("convert", k, scratch / k, scratch / "out.beton", "--size", options.size) for k in kinds]
            for _ in range(ROUNDS)
        ]
    for at, kind in enumerate(kinds):
        seconds, ratios = [each[at][0] for each in rounds], [each[at][0] / each[0][0] for each in rounds]
        print(f"{kind}: {median(seconds):.1f} s, {median(ratios):.2f} of the folder's.")


if __name__ == "__main__":
    main(sys.argv[1:])
