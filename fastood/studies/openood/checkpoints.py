"""The networks of one experiment: a file, OpenOOD's `s0/best.ckpt`, `s1/...`, or fastood runs."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from fastood.analysis.grouping import group_results
from fastood.analysis.results import Result, find_results
from fastood.converters.openood_lists import Benchmark
from fastood.methods.registry import METHODS
from fastood.models.backbones import TORCHVISION
from fastood.models.hub_files import HUB
from fastood.models.published import Transform, published_weights
from fastood.models.weights import read_model
from fastood.recipe.reading import Tree
from fastood.runs.folder import Run
from fastood.runs.resolving import stated_by
from fastood.system.errors import InputError, listing
from fastood.system.terminal import note

SEED_FOLDER = re.compile(r"s([0-9]{1,9})")
BEST = "best.ckpt"
USUAL = Transform(256, 224, "bilinear")


@dataclass(frozen=True)
class Checkpoint:
    source: str
    seed: int
    classes: tuple[str, ...]  # Each logit's label in the lists.
    keys: Tree = field(default_factory=dict)  # What it says of its network and its input.
    feature_length: float | None = None
    transform: Transform | None = None  # Where it is not the benchmark's.


def find_checkpoints(source: str, benchmark: Benchmark, trust_code: bool) -> list[Checkpoint]:
    path = Path(source)
    if not path.exists():
        if source.startswith(HUB) or not stated_by(source):
            raise InputError(f"{source} is no file, folder or pretrained model of timm's. Check the path.")
        return [_of_file(source, 0, benchmark)]
    if (path / BEST).is_file():
        path /= BEST
    if not path.is_dir():
        seed = SEED_FOLDER.fullmatch(path.absolute().parent.name)
        return [_of_file(str(path), int(seed[1]) if seed else 0, benchmark)]
    seeds = {
        int(seed[1]): each
        for each in path.iterdir()
        if each.is_dir() and (seed := SEED_FOLDER.fullmatch(each.name))
    }
    if seeds and not any(Run(each).started for each in seeds.values()):
        if empty := [each for each in seeds.values() if not (each / BEST).is_file()]:
            raise InputError(f"{empty[0]} has no {BEST}. Finish that training, or move the folder away.")
        return [_of_file(str(seeds[seed] / BEST), seed, benchmark) for seed in sorted(seeds)]
    if not any(path.rglob("run.json")):
        below = sorted(each.parent.parent for each in path.glob(f"*/s0/{BEST}"))
        hint = f"Choose one of {listing(below)}." if below else "Name one of those."
        raise InputError(f"{path} is no checkpoint, has no s0/{BEST}, and holds no fastood run. {hint}")
    return [_of_run(result, benchmark, trust_code) for result in _one_group(path)]


def _of_file(source: str, seed: int, benchmark: Benchmark) -> Checkpoint:
    """On ImageNet, OpenOOD gives torchvision's weights their own transforms, and T2FNorm's score no tau."""
    keys, labels, transform = stated_by(source), tuple(map(str, range(benchmark.classes))), None
    if benchmark.name == "imagenet" and "eval" in keys:
        keys["eval"]["t2fnorm_tau"] = 1
    if benchmark.name == "imagenet" and (published := published_weights(source)):
        transform = None if published.transform == USUAL else published.transform
        if published.network != TORCHVISION + benchmark.network:
            keys.setdefault("model", {"name": published.network})
    return Checkpoint(source, seed, labels, keys, transform=transform)


def _one_group(folder: Path) -> list[Result]:
    results, unfinished = find_results([folder])
    groups, repeats = group_results(results)
    if len(groups) > 1:
        raise InputError(
            f"{folder} holds runs of {len(groups)} kinds ({listing(group.label for group in groups)}), "
            "and their mean would say nothing. Name the folder of one."
        )
    for line in repeats:
        note(line)
    if unfinished:
        note(f"Left out as unfinished: {listing(unfinished)}.")
    return groups[0].results


def _of_run(result: Result, benchmark: Benchmark, trust_code: bool) -> Checkpoint:
    run, method = result.run, result.recipe.method
    card = read_model(run.model_file)[1]
    steps, numbers = card.preprocessing, tuple(map(str, range(benchmark.classes)))
    card.check_trusted(run.folder, trust_code)
    if len(card.classes) != benchmark.classes or steps.crop != (benchmark.crop,) * 2:
        raise InputError(
            f"{run.folder} has {len(card.classes):,} classes and a {steps.crop[1]}x{steps.crop[0]} input, "
            f"but {benchmark.name} has {benchmark.classes:,} and {benchmark.crop}x{benchmark.crop}. "
            "Choose another --benchmark."
        )
    keys: Tree = {
        "model": {"name": card.name, "factory": card.factory, "layers": card.layers, "options": card.options},
        "data": {"mean": steps.mean, "std": steps.std},
        "eval": {"t2fnorm_tau": result.recipe.eval.t2fnorm_tau},
    }
    if method.name in METHODS:  # It labels the runs in a report.
        keys["method"] = result.record.get("method") or method.model_dump(mode="json")
    # Classes with names are in the lists' order, which is alphabetical as a folder's is.
    classes = card.classes if set(card.classes) == set(numbers) else numbers
    return Checkpoint(str(run.model_file), result.seed, classes, keys, card.feature_length)
