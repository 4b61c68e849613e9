"""A finished run as a detector: images in; class, scores and verdict out."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from fastood.detector.gates import Gate, gates_of
from fastood.detector.inputs import input_batches
from fastood.detector.sources import image_sources
from fastood.detector.thresholds import Thresholds
from fastood.detector.workers import computed, without_helpers
from fastood.images.opening import BadImage, ImageSource
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations, SinglePass, evaluation_batch_size
from fastood.models.weights import ModelCard, as_built, as_stored, load_model
from fastood.reporting.findings import advice
from fastood.runs.folder import Run
from fastood.runs.plugins import load_scores
from fastood.scores.keys import eval_settings
from fastood.scores.registry import KERNEL_HEAD, is_registered, needs_early_features
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.host import best_device
from fastood.system.terminal import note

PathLike = str | os.PathLike[str]
Picture = PathLike | bytes | Image.Image | np.ndarray | torch.Tensor
T = TypeVar("T")


class Detector:
    """Make one with `Detector.load`. It needs the run folder and none of the data sets.

    Several threads may call it at once, it works after a fork, and it can be pickled.
    """

    classifier: Classifier  # Normalised images to logits; has `.features(images)` and `.head`.
    classes: list[str]  # In the order of the logits.
    thresholds: Thresholds  # Has `.upper`, `.domain` and `.lower`.

    def __init__(
        self,
        classifier: Classifier,
        card: ModelCard,
        scorer: Scorer,
        gates: list[Gate],
        thresholds: Thresholds,
        temperature: float | None,
        import_scores: Callable[[Iterable[str]], None],
    ) -> None:
        """`temperature` is of the class probabilities. `import_scores` serves a copy in another process."""
        self.classifier, self.classes = classifier.to(scorer.device), list(card.classes)
        self.scorer, self.gates, self.thresholds = scorer, gates, thresholds
        self.preprocessing = card.preprocessing
        self._card, self._temperature, self._import_scores = card, temperature, import_scores
        self._has_advised = False
        crop, std, early = card.preprocessing.crop, card.preprocessing.std, needs_early_features(scorer.names)
        self.single_pass = computed(
            partial(SinglePass, classifier, crop, std, scorer.device, early), scorer.device
        )

    @classmethod
    def load(
        cls, run: PathLike, device: str | torch.device | None = None, *, trust_code: bool = False
    ) -> "Detector":
        """On the GPU if there is one. A run's `model.factory` and `plugins` are imported only on trust."""
        folder, device = Run(Path(run)), best_device(device)
        saved = folder.detector()
        folder.require(folder.model_file)
        gates, thresholds = gates_of(saved["score"], saved.get("domain_score")), Thresholds.saved(saved)
        thresholds = replace(thresholds, advice=advice(thresholds, run))
        gate_scores = [gate.score for gate in gates]
        import_scores = partial(
            load_scores, plugins=saved.get("plugins", []), run=folder.folder, trust_code=trust_code
        )
        # Not in a worker, which would wait for ever to import a module that the caller is still importing.
        with without_helpers():
            import_scores(gate_scores)
            with suppress(InputError):  # The verdict does without the others.
                import_scores(saved["eval"]["scores"])
            settings = eval_settings(saved["eval"], gate_scores, absent=saved["eval"])
            names = [name for name in (*settings.scores, *gate_scores) if is_registered(name)]
            classifier, card = load_model(folder.model_file, trust_code)
            scorer = Scorer(names, classifier.head, settings, device).load(folder, saved)
        return cls(classifier, card, scorer, gates, thresholds, saved.get("temperature"), import_scores)

    def __reduce__(self) -> tuple[Any, ...]:
        """The network is built again from its card, since many networks cannot be pickled."""
        network = self._card, as_stored(self.classifier, self.classifier.state_dict())
        rule = self.gates, self.thresholds, self._temperature
        # As bytes, or multiprocessing would hold a file open for each tensor.
        return self._unpickled, (pickle.dumps((network, self.scorer.state, rule, self._import_scores)),)

    @classmethod
    def _unpickled(cls, content: bytes) -> "Detector":
        with without_helpers():
            (card, weights), state, (gates, thresholds, temperature), import_scores = pickle.loads(content)
            import_scores(state.names)
            with torch.random.fork_rng(devices=[]):
                classifier = card.build().eval()
            classifier.load_state_dict(as_built(classifier, weights))
            scorer = Scorer.restored(state, classifier.head)
        return cls(classifier, card, scorer, gates, thresholds, temperature, import_scores)

    def score(self, images: np.ndarray | torch.Tensor) -> dict[str, np.ndarray]:
        """Each score of the run's last evaluation, for uint8 images [N, H, W, 3].

        Images of the training beton's size are taken as they are; others are prepared as its sources were.
        """
        pixels = np.asarray(images.cpu() if isinstance(images, torch.Tensor) else images)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3 or 0 in pixels.shape[1:]:
            raise InputError(
                f"Expected uint8 images [N, H, W, 3], but got {pixels.dtype} {list(pixels.shape)}."
            )
        names = self.scorer.names
        parts = list(self._each_batch(self.scorer.score, list(pixels), names))
        return {name: np.concatenate([np.empty(0), *(part[name] for part in parts)]) for name in names}

    def predict(self, paths: Picture | Iterable[Picture], *, skip_bad: bool = False) -> list[dict[str, Any]]:
        """`path`, `class`, `score`, `verdict`, `probability` and any `domain_score` of each image.

        It takes files, folders, files' bytes, Pillow images and uint8 arrays. With `skip_bad`, a broken image
        has only its `path` and an `error`.
        """
        sources = image_sources(paths, self.preprocessing.preparation.plain)
        if self.thresholds.advice and not self._has_advised:
            self._has_advised = True
            note(self.thresholds.advice)
        faults: dict[int, dict[str, str]] = {}

        def on_fault(at: int, fault: BadImage) -> None:
            name = sources[at] if isinstance(sources[at], Path) else f"image {at}"
            if not skip_bad:
                raise InputError(f"Cannot use {name!s}: {fault}. Repair or remove it, or pass --skip-bad.")
            note(f"Left out {name!s}: {fault}.")
            faults[at] = {"error": str(fault)}

        usable: dict[int, ImageSource] = {}
        for at, source in enumerate(sources):
            if isinstance(source, BadImage):
                on_fault(at, source)
            else:
                usable[at] = source
        places, names = list(usable), [gate.score for gate in self.gates]
        batches = self._each_batch(
            self._answers, list(usable.values()), names, lambda at, fault: on_fault(places[at], fault)
        )
        answers = iter([answer for batch in batches for answer in batch])
        return [
            {"path": str(source) if isinstance(source, Path) else None} | (faults.get(at) or next(answers))
            for at, source in enumerate(sources)
        ]

    def class_outputs(self, features: torch.Tensor) -> torch.Tensor:
        if self.gates[0].score == KERNEL_HEAD:
            return self.scorer.kernel_outputs(features)
        return self.single_pass.network.logits(features)

    def _answers(self, activations: Activations) -> list[dict[str, Any]]:
        table = self.scorer.score(activations, [gate.score for gate in self.gates])
        values = {gate.key: table[gate.score] for gate in self.gates}
        logits = self.class_outputs(activations["features"]).cpu().double()
        columns = {
            "class": [self.classes[label] for label in logits.argmax(1).tolist()],
            "score": values["score"].tolist(),
            "verdict": self.thresholds.verdicts(*values.values()),
        }
        columns |= {key: each.tolist() for key, each in values.items()}
        if self._temperature:
            columns["probability"] = (logits / self._temperature).softmax(1).amax(1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _each_batch(
        self,
        use: Callable[[Activations], T],
        sources: Sequence[ImageSource],
        names: Sequence[str],
        *on_fault: Callable[[int, BadImage], None],
    ) -> Iterator[T]:
        """A batch at a time, so that other callers and Ctrl-C get their turn."""
        device, odin = self.scorer.device, self.scorer.odin_step(names)
        size = self.scorer.settings.batch_size
        size = size or evaluation_batch_size(self.preprocessing.crop, len(self.classes), device)
        batches = input_batches(sources, self.preprocessing, size, device, *on_fault)
        results = (use(self.single_pass(images, odin)) for images in batches)
        while (result := computed(lambda: next(results, None), device)) is not None:
            yield result
