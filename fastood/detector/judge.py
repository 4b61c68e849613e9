"""A network, a score and thresholds put to work: images in; class, score and verdict out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastood.detector.inputs import input_batches
from fastood.detector.thresholds import Thresholds
from fastood.images.finding import find_images
from fastood.images.opening import ImageSource
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations, SinglePass, evaluation_batch_size
from fastood.models.weights import ModelCard
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.terminal import note

PathLike = str | os.PathLike[str]


class Judge:
    classifier: Classifier  # Normalised images to logits; has `.features(images)` and `.head`.
    classes: list[str]  # In the order of the logits.

    def __init__(
        self, classifier: Classifier, card: ModelCard, scorer: Scorer, score: str, thresholds: Thresholds
    ) -> None:
        self.classifier, self.classes = classifier.to(scorer.device), list(card.classes)
        self._steps, self._scorer, self._score, self._thresholds = (
            card.preprocessing,
            scorer,
            score,
            thresholds,
        )
        self._pass = SinglePass(classifier, self._steps.crop, self._steps.std, scorer.device)

    def score(self, images: np.ndarray | torch.Tensor) -> dict[str, np.ndarray]:
        """Each score of the run's last evaluation, for uint8 images [N, H, W, 3].

        Images of the training beton's size are taken as they are; others are prepared as its sources were.
        """
        pixels = np.asarray(images.cpu() if isinstance(images, torch.Tensor) else images)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3 or 0 in pixels.shape[1:]:
            raise InputError(
                f"Expected uint8 images [N, H, W, 3], but got {pixels.dtype} {list(pixels.shape)}."
            )
        names = self._scorer.names
        parts = [self._scorer(activations) for activations in self._activations(list(pixels), names)]
        return {name: np.concatenate([np.empty(0), *(part[name] for part in parts)]) for name in names}

    def predict(self, paths: PathLike | Iterable[PathLike]) -> list[dict[str, Any]]:
        """`path`, `class`, `score` and `verdict` for each image file. Folders are searched recursively."""
        files: list[Path] = []
        for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
            if not path.exists():
                raise InputError(f"{path} does not exist. Check the path.")
            files += [path / name for name in find_images(path)] if path.is_dir() else [path]
        if self._thresholds.advice:
            note(self._thresholds.advice)
        scores, labels = [], []
        for activations in self._activations(files, [self._score]):
            scores += self._scorer(activations, [self._score])[self._score].tolist()
            labels += self._pass.network.classify(activations["features"]).tolist()
        verdicts = self._thresholds.verdicts(np.array(scores))
        return [
            {"path": str(path), "class": self.classes[label], "score": score, "verdict": verdict}
            for path, label, score, verdict in zip(files, labels, scores, verdicts, strict=True)
        ]

    def _activations(self, sources: Sequence[ImageSource], names: Sequence[str]) -> Iterator[Activations]:
        settings, device = self._scorer.settings, self._scorer.device
        size = settings.batch_size or evaluation_batch_size(self._steps.crop, len(self.classes), device)
        odin = self._scorer.odin_step(names)
        return (self._pass(images, odin) for images in input_batches(sources, self._steps, size, device))
