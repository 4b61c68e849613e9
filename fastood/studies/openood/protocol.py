"""What OpenOOD's protocol makes of a request: the scores, the sets, and a recipe for each checkpoint."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastood.converters.openood import beton_path
from fastood.converters.openood_lists import Benchmark, ImageList, Role
from fastood.recipe.reading import Tree, apply_overrides, merge
from fastood.recipe.schema import Recipe, recipe_from_tree
from fastood.scores.registry import fitted_on, is_registered, needs_training_images, score_names
from fastood.system.errors import InputError, suggestion

# OpenOOD's names for our scores. Its ReAct is fitted on the validation images.
THEIR_NAMES = {
    "ebo": "energy",
    "mls": "max_logit",
    "mds": "mahalanobis",
    "react": "react_val",
    "adascale_a": "adascale",
}
# Its usual scores that one pass can give. ODIN would make the work four times as long.
USUAL_SCORES = (
    *("msp", "temp_scaling", "mls", "ebo", "gen", "react", "ash", "scale"),
    *("mds", "rmds", "vim", "knn", "nnguide", "fdbd", "nci"),
)
THEIR_SETTINGS = {
    "aupr": "trapezoid",
    "whole_bank": True,
    "ash_variant": "b",
    "mahalanobis_inverse": "pseudo",
    "temp_scaling_fit": "openood",
}
GROUPS: dict[Role, str] = {"near": "nearood", "far": "farood"}
FREE_KEYS = (
    "eval",
    "detector",
    "model",
    "method",
    "plugins",
    "runtime",
    "data.mean",
    "data.std",
    "data.source",
)


@dataclass(frozen=True)
class Protocol:
    benchmark: Benchmark
    scores: dict[str, str]  # Our name for each name that was typed.
    lists: tuple[ImageList, ...]  # Those that are needed.
    left_out: tuple[ImageList, ...]  # Those that the protocol has, and the user has not.

    def recipe(self, betons: Path, own: Tree, overrides: Sequence[str]) -> Recipe:
        """`own` has a checkpoint's keys, such as its output."""

        def files(*roles: str) -> dict[str, str]:
            return {each.row: str(beton_path(betons, each)) for each in self.lists if each.role in roles}

        known = ("train", "val", "test")
        data: dict[str, Any] = {role: path for role in known for path in files(role).values()}
        data |= {
            "root": str(betons),
            "val_fraction": 0,
            "keep_copies": True,
            "mean": self.benchmark.mean,
            "std": self.benchmark.std,
        }
        data |= {"val_ood": files("val_ood"), "shifted": files("shifted"), "ood": files(*GROUPS)}
        data["ood_groups"] = {name: list(files(role)) for role, name in GROUPS.items() if files(role)}
        tree = {
            "data": data,
            "model": {"name": self.benchmark.network},
            "eval": {
                "scores": list(self.scores.values()),
                "tune": bool(files("val") and files("val_ood")),
                **THEIR_SETTINGS,
                # Its script for ImageNet-1K shuffles the training images.
                "nnguide_images": "random" if self.benchmark.name == "imagenet" else "first",
            },
        }
        return recipe_from_tree(apply_overrides(merge(tree, own), overrides))


def check_overrides(overrides: Sequence[str]) -> None:
    for key in (override.partition("=")[0].strip() for override in overrides if "=" in override):
        if key == "eval.scores":
            raise InputError("Name the scores with --scores, as in: --scores msp,ebo,knn")
        if not any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS):
            raise InputError(
                f"{key} is the protocol's to set. `fastood openood` takes {', '.join(FREE_KEYS)}."
            )


def choose_protocol(
    benchmark: Benchmark, typed: str | None, method: str, without: Collection[ImageList], full_spectrum: bool
) -> Protocol:
    """`method` is the one that the networks were trained with."""
    lacking = {each.role: each.name for each in without if not each.whole}
    scores = _scores(typed, method)
    roles = {"val", "test", "val_ood", *GROUPS}
    roles |= {"train"} if needs_training_images(scores.values()) else set()
    roles |= {"shifted"} if full_spectrum else set()
    for name, score in list(scores.items()):
        role: Role = "train" if needs_training_images([score]) else "val"
        if role in lacking and (role == "train" or fitted_on([score], "validation")):
            if typed:
                raise InputError(f"The score {name} is fitted on {lacking[role]}. Take it out of --scores.")
            del scores[name]
    wanted = [each for each in benchmark.lists if each.role in roles and not each.whole]
    lists = [each for each in wanted if each not in without]
    present = {each.role for each in lists}
    if "test" not in present or present.isdisjoint(GROUPS):
        raise InputError("--without must leave the known test images and at least one OOD test set.")
    if full_spectrum and "shifted" not in present:
        raise InputError(
            f"--full-spectrum needs shifted images of the known classes, and {benchmark.name} has none here."
        )
    return Protocol(benchmark, scores, tuple(lists), tuple(each for each in wanted if each in without))


def _scores(typed: str | None, method: str) -> dict[str, str]:
    usual = ("t2fnorm", *USUAL_SCORES) if method == "t2fnorm" else USUAL_SCORES
    names = usual if typed is None else typed.strip("[] ").replace(",", " ").split()
    if not names:
        raise InputError("--scores names no score. Give some, as in: --scores msp,ebo,knn")
    scores = {}
    for name in names:
        first, plus, rest = name.partition("+")
        scores[name] = THEIR_NAMES.get(first, first) + plus + rest
        if not is_registered(scores[name]):
            raise InputError(
                f"--scores: there is no score {name!r}. {suggestion(name, [*THEIR_NAMES, *score_names()])}"
            )
    return scores
