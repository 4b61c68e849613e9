"""Which known images a run keeps as its examples."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from fastood.beton.pictures import stored_image
from fastood.data.splits import Splits
from fastood.evaluation.evaluator import Evaluation
from fastood.images.preparing import cropped
from fastood.models.classifier import Classifier
from fastood.runs.examples import MOST_JUDGED, MOST_OTHERS, Examples, at_most, picture
from fastood.runs.image_features import ImageFeatures
from fastood.scores.registry import KERNEL_HEAD


def examples_of(splits: Splits, classifier: Classifier, evaluation: Evaluation) -> Examples:
    """Those that set the thresholds, and a test share of the same file, are scored as fresh images are.

    The other training images are kept where the kernel head has had their features computed.
    """
    scorer, images, left_out = evaluation.scorer, evaluation.images, evaluation.left_out
    by_kernel_head = evaluation.gates[0] == KERNEL_HEAD
    tested = splits.test_sets["id"][0]
    subsets = splits.train, splits.validation, tested
    ends = np.cumsum([0, *map(len, subsets)])  # Rows count through all three.
    more = np.flatnonzero(evaluation.is_judged[: 0 if splits.data.test else len(tested)])
    fresh = np.concatenate([evaluation.known["row"].astype(np.int64), ends[2] + more])
    scores = np.vstack([evaluation.calibration.known, evaluation.test_gates[more]])
    chosen = at_most(MOST_JUDGED, np.arange(len(fresh)))
    judged = fresh[chosen]
    others = at_most(MOST_OTHERS, np.setdiff1d(np.arange(ends[2] if left_out else 0), judged))
    chunks = (
        (each for each, _ in images.training.chunks()) if left_out else (),
        (each for each, _ in images.validation.chunks()),
        evaluation.test_features() if (judged >= ends[2]).any() else (),
    )
    rows = np.concatenate([judged, others])
    features = torch.empty(len(rows), classifier.head.in_features, dtype=torch.float32)
    for start, each in zip(ends[:-1], chunks, strict=True):
        _fill(features, rows - start, each)

    with torch.no_grad():
        own = features[: len(judged)].to(scorer.device)
        head = scorer.state.kernel_head if by_kernel_head else None
        outputs = (head.outputs(own) if head else classifier.logits(own)).cpu()
    if left_out and by_kernel_head:
        fitted_on = judged[judged < ends[2]]
        outputs[: len(fitted_on)] = left_out.outputs[fitted_on].to(outputs)
    logits = outputs.numpy() / (evaluation.temperature or 1)

    pixels, names, labels, pictures = [], [], [], []
    for at, row in enumerate(rows):
        which = np.searchsorted(ends, row, "right") - 1
        beton, index = subsets[which].beton, int(subsets[which].indices[row - ends[which]])
        seen = cropped(splits.preprocessing, np.asarray(stored_image(beton, index)))
        if at < len(judged):
            pixels.append(seen)
        names.append(beton.catalog.provenance.name(index) if beton.catalog.provenance else f"image {index}")
        labels.append(beton.catalog.classes[beton.labels[index]])
        pictures.append(picture(seen))
    image_features = ImageFeatures.of(pixels, features[: len(judged)].numpy(), scores[chosen], logits)
    return Examples(image_features, features[len(judged) :].numpy(), names, labels, pictures)


def _fill(features: Tensor, rows: np.ndarray, chunks: Iterable[Mapping[str, Tensor]]) -> None:
    """Those of `rows` that lie within the chunks."""
    for each in chunks:
        inside = (rows >= 0) & (rows < len(each["features"]))
        features.numpy()[inside] = each["features"].numpy()[rows[inside]]
        rows = rows - len(each["features"])
