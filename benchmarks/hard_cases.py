"""`python -m benchmarks.hard_cases`: whether `fastood build` is honest about images that could mislead it."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.domains import (
    Figures,
    Images,
    built_from,
    kept,
    means,
    parser_for,
    print_table,
    remembering_features,
    shuffled_classes,
    stored_name,
)
from benchmarks.holdouts import BUILT_FROM, FRESH

SIZE = 112
COPIED_CLASSES, ORIGINALS, VERSIONS = 4, 50, 3
BRIGHTNESS, CROP = 0.15, 0.85
SWAPPED_SHARE = 0.03
RARE_IMAGES = 10

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def near_duplicates(change: Change, classes: Images, random: np.random.Generator) -> Figures:
    """Each image comes in three versions, as a tool that augments on export writes them."""
    names = random.permutation(list(classes))[:COPIED_CLASSES].tolist()
    drawn = {name: list(random.permutation(np.array(classes[name]))) for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        paths = (Path(scratch, f"{number}.jpg") for number in count())

        def version(original: Path) -> Path:
            with Image.open(original) as image:
                change(image.convert("RGB"), random).save(file := next(paths), quality=90)
            return file

        versions = {name: list(map(version, files[:ORIGINALS] * VERSIONS)) for name, files in drawn.items()}
        built = built_from(versions, SIZE, [])
        fresh = [file for files in drawn.values() for file in files[ORIGINALS:][:FRESH]]
        # A whole image would be of another scale than the crops.
        fresh = list(map(version, fresh)) if change is _cropped else fresh
        answers = built.answers(fresh)
    accepted = float(np.mean(answers["verdict"] == "known"))
    labels = [name for name, files in drawn.items() for _ in files[ORIGINALS:][:FRESH]]
    promise = built.metrics["detector"]["acceptance"]
    return {
        "Counted": promise["objects"] / (len(names) * ORIGINALS),
        "From": promise["low"],
        "To": promise["high"],
        "Accepted": accepted,
        "Interval held": built.promise_holds(accepted, len(fresh)),
        "Reported accuracy": built.metrics["accuracy"],
        "Fresh accuracy": np.mean(answers["class"] == labels),
    }


def wide_images(classes: Images, random: np.random.Generator) -> Figures:
    """Each image lies in one third of a grey strip."""
    names = random.permutation(list(classes))[:COPIED_CLASSES].tolist()
    with tempfile.TemporaryDirectory() as scratch:
        paths = (Path(scratch, f"{number}.png") for number in count())

        def widened(original: Path) -> Path:
            strip = Image.new("RGB", (3 * SIZE, SIZE), "grey")
            with Image.open(original) as image:
                strip.paste(image.resize((SIZE, SIZE)), (SIZE * int(random.integers(3)), 0))
            strip.save(file := next(paths))
            return file

        strips = {name: list(map(widened, classes[name][: 2 * BUILT_FROM])) for name in names}
        built = built_from({name: files[:BUILT_FROM] for name, files in strips.items()}, SIZE, [])
        right = [built.answers(files[BUILT_FROM:])["class"] == name for name, files in strips.items()]
    return {"Reported accuracy": built.metrics["accuracy"], "Fresh accuracy": np.mean(right)}


def _relit(image: Image.Image, random: np.random.Generator) -> Image.Image:
    image = ImageEnhance.Brightness(image).enhance(1 + random.uniform(-1, 1) * BRIGHTNESS)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def _cropped(image: Image.Image, random: np.random.Generator) -> Image.Image:
    corner = random.uniform(0, 1 - CROP, 2) * image.size
    return image.crop((*corner, *(corner + CROP * np.array(image.size))))


def swapped_labels(classes: Images, random: np.random.Generator) -> Figures:
    """The top of the list is as long as the number of labels that were swapped."""
    names = list(classes)
    labels = {file: name for name, files in classes.items() for file in files[:BUILT_FROM]}
    swapped = random.permutation(np.array(list(labels)))[: round(SWAPPED_SHARE * len(labels))]
    for file in swapped:
        labels[file] = names[(names.index(labels[file]) + random.integers(1, len(names))) % len(names)]
    built = built_from({name: [file for file in labels if labels[file] == name] for name in names}, SIZE, [])
    wanted = {stored_name(labels[file], file) for file in swapped}
    found = [each["name"] in wanted for each in built.metrics["doubtful"]]
    return {"At the top": sum(found[: len(wanted)]) / len(wanted), "Listed": sum(found) / len(wanted)}


def rare_class(classes: Images, random: np.random.Generator) -> Figures:
    """Of three classes, two have all their images but the fresh ones."""
    rare, *others = random.permutation(list(classes))[:3].tolist()
    images = {name: classes[name][: -FRESH // 2] for name in others} | {rare: classes[rare][:RARE_IMAGES]}
    built = built_from(images, SIZE, [])

    def passing(name: str, files: list[Path]) -> float:
        answers = built.answers(files)
        return float(np.mean((answers["verdict"] == "known") & (answers["class"] == name)))

    return {
        "Rare class": passing(rare, classes[rare][-FRESH:]),
        "The others": float(np.mean([passing(name, classes[name][-FRESH // 2 :]) for name in others])),
        "Warned": any(repr(rare) in each for each in built.metrics["warnings"]),
    }


CASES = {
    "near-copies": partial(near_duplicates, _relit),
    "crops": partial(near_duplicates, _cropped),
    "wide": wide_images,
    "swapped-labels": swapped_labels,
    "rare-class": rare_class,
}


def main(arguments: list[str]) -> None:
    parser = parser_for("hard_cases", __doc__)
    parser.add_argument("domains", type=Path, nargs="+", help="each has a folder for each class")
    parser.add_argument("--cases", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--draws", type=int, default=2, help="builds for each case and domain")
    options = parser.parse_args(arguments)
    for title in options.cases:
        rows = {}
        for domain in options.domains:
            classes, folder = shuffled_classes(domain), options.output / title / domain.name
            with remembering_features(options.output / "features.safetensors"):
                rows[domain.name] = means(
                    [
                        kept(
                            folder / f"{draw}.json",
                            partial(CASES[title], classes, np.random.default_rng(draw)),
                        )
                        for draw in range(options.draws)
                    ]
                )
        print_table(title, rows | {"Mean": means(list(rows.values()))})


if __name__ == "__main__":
    main(sys.argv[1:])
