"""`python -m benchmarks.scans`: how often `fastood scan` is right, with each class held out in turn."""

import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import fastood
from benchmarks.domains import (
    Figures,
    Images,
    building,
    gathered,
    kept,
    means,
    parser_for,
    print_table,
    remembering_features,
    shuffled_classes,
)
from benchmarks.holdouts import BUILT_FROM, FRESH

SIZE, DAY, NEW = 112, 200, 25
SHIFTED, ADDED = 15, 20  # Images a class.
PURE = 0.7

Change = Callable[[Image.Image], Image.Image]


def darker(image: Image.Image) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(0.6)


def blurrier(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(1.5))


def changed(images: Images, change: Change, folder: Path) -> Images:
    for name, files in images.items():
        (folder / name).mkdir(parents=True)
        for file in files:
            change(Image.open(file).convert("RGB")).save(folder / name / f"{file.stem}.png", compress_level=0)
    return {name: sorted((folder / name).iterdir()) for name in images}


def scanned(detector: fastood.Detector, images: Images) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return detector.scan(gathered(images, Path(scratch)))


def findings(classes: Images, held_out: str) -> Figures:
    known = {name: files for name, files in classes.items() if name != held_out}
    fresh = {name: files[BUILT_FROM:][:FRESH] for name, files in known.items()}
    day = {name: files[: math.ceil(DAY / len(known))] for name, files in fresh.items()}
    common = list(known)[list(classes).index(held_out) % len(known)]
    lopsided = {name: files if name == common else files[:3] for name, files in fresh.items()}
    figures = {}
    with building({name: files[:BUILT_FROM] for name, files in known.items()}, SIZE, []) as built:
        for title, others in (("200", day), ("all", fresh)):
            groups = scanned(built.detector, others | {held_out: classes[held_out][BUILT_FROM:][:NEW]})[
                "groups"
            ]
            is_new = (
                [Path(each).parent.name == held_out for each in groups[0]["images"]] if groups else [False]
            )
            figures[f"Found among {title}"] = np.mean(is_new) >= PURE
            if figures[f"Found among {title}"] and others is day:
                figures |= {"Purity": np.mean(is_new), "Of the 25": sum(is_new) / NEW}
        for title, others in (("200", day), ("all", fresh), ("one common", lopsided)):
            figures[f"Nothing in {title}"] = scanned(built.detector, others)["finding"] == "nothing"
        for change in (darker, blurrier):
            with tempfile.TemporaryDirectory() as scratch:
                changed({name: files[:SHIFTED] for name, files in fresh.items()}, change, Path(scratch))
                figures[f"Shift: {change.__name__}"] = built.detector.scan(scratch)["finding"] == "shift"
    return figures


def remedies(classes: Images, held_out: str) -> Figures:
    """For a camera that is both darker and blurrier: nothing, `calibrate --known`, and building again."""
    old = {name: files[:BUILT_FROM] for name, files in classes.items() if name != held_out}
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        fresh = {name: files[BUILT_FROM:][: 2 * ADDED] for name, files in classes.items()}
        fresh = changed(fresh, lambda image: darker(blurrier(image)), Path(scratch, "camera"))
        added = {name: fresh[name][:ADDED] for name in old}

        def judge(title: str, detector: fastood.Detector) -> None:
            for kind, names in (("known", list(old)), ("new", [held_out])):
                answers = detector.predict([file for name in names for file in fresh[name][ADDED:]])
                figures[f"{title}: {kind} stopped"] = np.mean(
                    [each["verdict"] != "known" for each in answers]
                )

        with building(old, SIZE, []) as built:
            judge("Nothing", built.detector)
            built.detector.calibrate(gathered(added, Path(scratch, "added")))
            judge("Calibrated", built.detector)
        with building({name: old[name] + added[name] for name in old}, SIZE, []) as built:
            judge("Built again", built.detector)
    return figures


def main(arguments: list[str]) -> None:
    parser = parser_for("scans", __doc__)
    parser.add_argument("domains", type=Path, nargs="+", help="each has a folder for each class")
    parser.add_argument("--draw", type=int, default=0, help="decides which images are the fresh ones")
    options = parser.parse_args(arguments)
    for measure, most in ((findings, None), (remedies, 2)):
        builds: dict[str, list[Figures]] = {}
        for domain in options.domains:
            classes = shuffled_classes(domain, options.draw)
            folder = options.output / measure.__name__ / f"{domain.name}-{options.draw}"
            with remembering_features(options.output / "features.safetensors"):
                builds[domain.name] = [
                    kept(folder / f"{name}.json", partial(measure, classes, name))
                    for name in list(classes)[:most]
                ]
        builds["All"] = [each for own in builds.values() for each in own]
        print_table(measure.__name__, {name: means(each) for name, each in builds.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
