"""A network, scores and thresholds put to work: images in; class, scores and verdict out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastood.detector.inputs import input_batches
from fastood.detector.sources import image_sources
from fastood.detector.thresholds import Thresholds
from fastood.images.opening import BadImage, ImageSource
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations, SinglePass, evaluation_batch_size
from fastood.models.weights import ModelCard
from fastood.scores.registry import needs_early_features
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.terminal import note

PathLike = str | os.PathLike[str]
Picture = PathLike | bytes | Image.Image | np.ndarray | torch.Tensor


@dataclass(frozen=True)
class Rule:
    """From a network's outputs to an answer."""

    gates: dict[str, str]  # The scores that serve as `score` and, if there is one, `domain_score`.
    thresholds: Thresholds
    temperature: float | None  # Of the class probabilities.


class Judge:
    classifier: Classifier  # Normalised images to logits; has `.features(images)` and `.head`.
    classes: list[str]  # In the order of the logits.
    thresholds: Thresholds  # Has `.upper`, `.domain` and `.lower`.

    def __init__(self, classifier: Classifier, card: ModelCard, scorer: Scorer, rule: Rule) -> None:
        self.classifier, self.classes = classifier.to(scorer.device), list(card.classes)
        self.thresholds, self._advice = rule.thresholds, rule.thresholds.advice
        self._steps, self._scorer, self._rule = card.preprocessing, scorer, rule
        early = needs_early_features(scorer.names)
        self._pass = SinglePass(classifier, self._steps.crop, self._steps.std, scorer.device, early)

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

    def predict(self, paths: Picture | Iterable[Picture], *, skip_bad: bool = False) -> list[dict[str, Any]]:
        """`path`, `class`, `score`, `verdict`, `probability` and any `domain_score` of each image.

        It takes files, folders, files' bytes, Pillow images and uint8 arrays. With `skip_bad`, a broken image
        has only its `path` and an `error`.
        """
        sources = image_sources(paths)
        if self._advice:
            note(self._advice)
            self._advice = None
        faults: dict[int, dict[str, str]] = {}

        def on_fault(at: int, fault: BadImage) -> None:
            name = sources[at] if isinstance(sources[at], Path) else f"image {at}"
            if not skip_bad:
                raise InputError(f"Cannot use {name!s}: {fault}. Repair or remove it, or pass --skip-bad.")
            note(f"Left out {name!s}: {fault}.")
            faults[at] = {"error": str(fault)}

        batches = self._activations(sources, list(self._rule.gates.values()), on_fault)
        answers = iter([answer for activations in batches for answer in self._answers(activations)])
        return [
            {"path": str(source) if isinstance(source, Path) else None} | (faults.get(at) or next(answers))
            for at, source in enumerate(sources)
        ]

    def _answers(self, activations: Activations) -> list[dict[str, Any]]:
        table = self._scorer(activations, self._rule.gates.values())
        gates = {key: table[name] for key, name in self._rule.gates.items()}
        logits = self._pass.network.logits(activations["features"]).cpu().double()
        columns = {
            "class": [self.classes[label] for label in logits.argmax(1).tolist()],
            "score": gates["score"].tolist(),
            "verdict": self.thresholds.verdicts(*gates.values()),
        }
        columns |= {key: values.tolist() for key, values in gates.items()}
        if self._rule.temperature:
            columns["probability"] = (logits / self._rule.temperature).softmax(1).amax(1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _activations(
        self, sources: Sequence[ImageSource], names: Sequence[str], *on_fault: Callable[[int, BadImage], None]
    ) -> Iterator[Activations]:
        settings, device = self._scorer.settings, self._scorer.device
        size = settings.batch_size or evaluation_batch_size(self._steps.crop, len(self.classes), device)
        odin = self._scorer.odin_step(names)
        return (
            self._pass(images, odin)
            for images in input_batches(sources, self._steps, size, device, *on_fault)
        )
