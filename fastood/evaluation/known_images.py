"""The known images as a detector will meet fresh ones: those that set its thresholds, and those in doubt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.subset import Subset

DOUBT = 0.2  # By which another class's output must pass that of the label, whose target is 1.
MOST_DOUBTFUL = 1000
DUPLICATE_SHARE = 0.2  # Unrelated photographs of one class are sometimes taken for near duplicates.


def evened(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`rows` without those that make a group larger than the usual one, so that each counts about once."""
    if not len(rows):
        return rows
    order = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return np.sort(order[np.arange(len(order)) - np.repeat(starts, sizes) < np.median(sizes)])


def doubtful_labels(subset: Subset, outputs: Tensor, classes: Sequence[str]) -> list[dict[str, Any]]:
    """`outputs` are those of a head that has not seen these images."""
    columns = {name: at for at, name in enumerate(classes)}
    labels = torch.tensor([columns[name] for name in subset.class_names.tolist()], dtype=torch.int64)
    best, given = outputs.max(1)
    margins = (best - outputs.gather(1, labels[:, None])[:, 0]).numpy()
    rows = np.flatnonzero(margins > DOUBT)
    names = Subset(subset.beton, subset.indices[rows]).source_names.tolist()
    return [
        {
            "file": str(subset.beton.path),
            "index": int(subset.indices[row]),
            "name": name,
            "label": classes[int(labels[row])],
            "prediction": classes[int(given[row])],
            "margin": float(margins[row]),
        }
        for row, name in zip(rows, names, strict=True)
    ]


def most_doubtful(images: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(images, key=lambda each: -each["margin"])[:MOST_DOUBTFUL]


def near_duplicate_warnings(given: np.ndarray, found: np.ndarray) -> list[str]:
    """`found` are the groups once those with nearly the same features are joined."""
    before, after = len(np.unique(given)), len(np.unique(found))
    if before - after <= DUPLICATE_SHARE * before:
        return []
    return [
        f"{before - after:,} images look like another crop or view of one before them. The thresholds count "
        "those once, but any that were missed, or that lie among the test images, flatter the figures. "
        "A table of labels with a group column keeps an object together."
    ]
