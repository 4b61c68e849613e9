"""Turns what an earlier release wrote into today's form, as it is read. The files stay as they are.

Each function takes today's form too, and leaves it alone. Each format differs from the next as follows.

4. It has no split.npz, so its split is drawn from the seed as it was then. Its MixOE methods pass each view
   alone. It may have two thresholds on one score. It reads deep images by their depth, a TIFF's first page,
   and any alpha as transparency.
3. It has no examples and no table of its images, and decodes every JPEG whole.
2. It has no kernel head, groups, doubtful labels or commit. An `hf:` model has the tensor names of the
   transformers that wrote it, and its legacy pooling. Its Mahalanobis scores have no ridge for few images.
1. It lacks the plug-ins' files and calibration.npz, and its features/ also hold logits.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastood.beton.catalog import ANY_SIDE
from fastood.data.assignment import Assignment, Seen
from fastood.data.copies import recorded_groups
from fastood.data.files import DataFiles
from fastood.data.holdout import known_and_held_out
from fastood.data.setting_aside import split_labelled, split_outliers
from fastood.data.subset import Subset
from fastood.data.views import needs_outliers
from fastood.images.near_duplicates import best_cosines, compared_together, in_small_groups
from fastood.metrics.calibration import Calibration, checked_acceptance
from fastood.metrics.thresholds import KNOWN, SEMANTIC_OOD, TRUE_OOD, Thresholds
from fastood.recipe.reading import Tree, merge
from fastood.recipe.schema import Recipe
from fastood.system.preparation import Preparation
from fastood.system.settings import NULLS

TWO_GATES = 5  # The first format with two gates in every run, and with a stored split.
MIXOE_METHODS = ("mixoe", "ternary_mixoe")
PAPERS_MIXOE = {"mix": "cut", "lambda_per": "batch", "passes": "each", "beta": 5.0, "gamma": 5.0}
# Up to format 4, a plug-in could have its own score under one of these built-in names.
ONCE_FREE_NAMES = {"mcm", "neco", "dice", "she", "adascale", "adascale_l"}
ONE_SCORE_FINDINGS = ("no_outliers", "thresholds_cross")


def recipe(tree: Tree, version: int) -> Tree:
    """Writes out what used to be the only way, so that the run goes on as it began."""
    data, detector, method = tree.get("data"), tree.get("detector"), tree.get("method")
    if isinstance(method, dict) and method.get("name") in MIXOE_METHODS:
        tree = tree | {"method": {"passes": "each"} | method}
    if version >= TWO_GATES or not (isinstance(data, dict) and isinstance(detector, dict)):
        return tree
    tree = merge(tree, {"data": {"keep_copies": "true", "auto_resize": "false"}})
    augment = data.get("augment")
    if (
        isinstance(augment, dict)
        and augment.get("outliers") == "false"
        and augment.get("transform") not in NULLS
    ):
        tree["data"]["augment"]["transform_outliers"] = "true"
    if detector.get("domain_score") in NULLS:
        tree["detector"]["domain_score"] = detector.get("score")
    return tree


def method_defaults(recipe: Recipe, record: dict[str, Any]) -> dict[str, Any]:
    """The defaults that have changed since a run began, as they were then."""
    if recipe.method.name in MIXOE_METHODS and began_earlier(record):
        return {key: value for key, value in PAPERS_MIXOE.items() if hasattr(recipe.method, key)}
    return {}


def assignment(recipe: Recipe, files: DataFiles, record: dict[str, Any]) -> Assignment:
    """The split that such a run derived from its seed each time. Only `data.test_fraction` grouped copies."""
    data, file, imported = recipe.data, files.train, "imported" in record
    is_grouped = file.catalog.groups is not None or (data.test_fraction and file.catalog.provenance)
    group_ids = recorded_groups(file) if is_grouped else np.arange(len(file))
    sides = split_labelled(file, group_ids, data, recipe.seed, Seen())
    reserved = np.empty(0, bool)
    if files.outliers:
        reserved = split_outliers(files.outliers, np.arange(len(files.outliers)), data, recipe.seed, Seen())
    classes, _ = known_and_held_out(files, data.holdout, imported)
    known = Subset.of_classes(file, classes if data.train else ())
    groups = recorded_groups(file) if file.catalog.provenance else np.arange(len(file))
    inherited = Seen(unlisted=imported and bool(data.test) and not recipe.model.zero_shot)
    outliers = files.outliers if record.get("outliers", needs_outliers(recipe.method.views())) else None
    return Assignment.of(known, outliers, sides, groups, reserved, inherited, {})


def near_duplicates(squares: np.ndarray, classes: Iterable[np.ndarray]) -> np.ndarray:
    """The pairs that formats 3 and 4 grouped. Only these give such a built run its beton again."""
    found = [np.empty((0, 2), np.int64)]
    for members in compared_together(classes):
        own = squares[members].astype(np.float32)
        own -= own.mean((1, 2), keepdims=True)
        own /= np.linalg.norm(own, axis=(1, 2), keepdims=True).clip(1e-6)
        distances = 1 - best_cosines(own, own)
        rank = min(max(8, len(members) // 3), 32, len(members) - 1)
        reach = np.minimum(0.1 * np.partition(distances, rank)[:, rank], 0.05)
        pairs = np.argwhere(np.triu((distances < reach) & (distances < reach[:, None]), 1))
        found.append(members[in_small_groups(pairs, len(members), len(members) / 2)])
    return np.concatenate(found)


# Of a built run's photographs. Format 2 found no near duplicates.
GROUPING_RULES = near_duplicates, False


def image_table(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 4 has no groups. It marks the sides that were tied, and lists its files of features."""
    if "was_tied" not in columns:
        return columns
    tied = np.where(columns["was_tied"], columns["sides"], ANY_SIDE)
    return {name: columns[name] for name in ("names", "hashes", "sides")} | {"tied": tied}


def began_earlier(record: dict[str, Any]) -> bool:
    """Whether an earlier release began the run."""
    return bool(record.get("first_format", record["format"]) < TWO_GATES)


def built_preparation(record: dict[str, Any], stored: Preparation | None) -> Preparation:
    """How a build that has no model yet reads its images. `stored` is its beton's, if that is there."""
    is_old, version = began_earlier(record), record.get("first_format", record["format"])
    usual = Preparation(fit="crop" if is_old else "stretch", reduced=version > 3)
    return replace(stored or usual, legacy=is_old)


def detector(metadata: dict[str, Any]) -> dict[str, Any]:
    """Two thresholds on one score become two gates with that score.

    Without a lower threshold, the verdicts were `known` and `ood`. The gates then share the upper one, so the
    same images are known, and the others are `true_ood`.
    """
    metadata = _with_findings(metadata)
    gates = {str(metadata.get(key)).partition("+")[0] for key in ("score", "domain_score")}
    is_old = metadata.get("format", TWO_GATES) < TWO_GATES
    if is_old and metadata.get("plugins") and gates & ONCE_FREE_NAMES:
        metadata["needs_plugins"] = True
    if metadata.get("calibrated"):
        metadata.setdefault("other_unrelated_images", True)  # If it was not recorded, they are kept in case.
    if is_old:
        metadata["fixed"] = True  # Today's rule would place its thresholds a little otherwise.
    if metadata.get("domain_score") or "score" not in metadata:
        return metadata
    upper, lower = metadata.get("upper"), metadata.get("lower")
    findings = [each for each in metadata.get("findings", []) if each["kind"] not in ONE_SCORE_FINDINGS]
    if upper is None:
        findings = [{"kind": "no_validation", "share": None}]
    elif lower is None:
        findings = [{"kind": "equal_gates", "share": None}]
    return metadata | {
        "domain_score": metadata["score"],
        "domain": upper if lower is None else lower,
        "findings": findings,
        "fixed": True,
    }


def _with_findings(metadata: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases stored the findings in words, as `advice`, and formats 1 and 2 in no other way."""
    metadata = dict(metadata)
    words = metadata.pop("advice", None)
    if not words or "findings" in metadata:
        return metadata
    if stopped := re.match(r"The domain gate stops only (\d+)%", words):
        return metadata | {"findings": [{"kind": "weak_domain_gate", "share": int(stopped[1]) / 100}]}
    if words.startswith("Both gates"):
        return metadata | {"findings": [{"kind": "equal_gates", "share": None}]}
    if metadata.get("upper") is None:
        return metadata | {"findings": [{"kind": "no_validation", "share": None}]}
    return metadata


def metrics(content: dict[str, Any]) -> dict[str, Any]:
    """Its layout has one version, so an absent entry tells its age. A damaged one is left to its reader."""
    metadata, confusion, settings = (content.get(key) for key in ("detector", "confusion", "settings"))
    if "copies" in content or not all(isinstance(each, dict) for each in (metadata, confusion, settings)):
        return content
    metadata, asked = detector(content["detector"]), content["settings"].get("detector", {})
    verdicts = {name: _three_verdicts(counts) for name, counts in content["confusion"].items()}
    if metadata.get("acceptance") and "id" in verdicts and not metadata.get("other_known_images"):
        accepted, images = verdicts["id"][KNOWN], sum(verdicts["id"].values())
        metadata["acceptance"] = checked_acceptance(metadata["acceptance"], accepted, images, images)
    asked = asked | {"domain_score": asked.get("domain_score") or asked.get("score")}
    return content | {
        "detector": metadata,
        "confusion": verdicts,
        "settings": content["settings"] | {"detector": asked},
        "copies": {},
    }


def _three_verdicts(counts: dict[str, int]) -> dict[str, int]:
    return {KNOWN: counts[KNOWN], SEMANTIC_OOD: 0, TRUE_OOD: counts["ood"]} if "ood" in counts else counts


def gate_columns(scores: np.ndarray) -> np.ndarray:
    """[images, 2], where a run of one score kept one column."""
    return np.repeat(scores, 2, 1) if scores.shape[1] == 1 else scores


def calibration(kept: Calibration | None) -> Calibration:
    """Format 1 kept none."""
    kept = kept or Calibration(np.empty((0, 2)), np.empty((0, 2)))
    return replace(kept, known=gate_columns(kept.known), unrelated=gate_columns(kept.unrelated))


def with_stand_ins(kept: Calibration, old: Thresholds, file: Path) -> Calibration:
    """Where format 1 kept no scores, the one score that gives each old threshold again stands in for them."""
    if old.upper is None or old.domain is None or (file.exists() and len(kept.known)):
        return kept
    if not len(kept.known):
        kept = replace(kept, known=np.full((1, 2), old.upper))
    if not len(kept.unrelated) and old.domain < old.upper:
        kept = replace(kept, unrelated=np.full((1, 2), math.nextafter(old.domain, -math.inf)))
    return kept
