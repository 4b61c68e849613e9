"""A finished run as a detector: images in; class, scores and verdict out."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from PIL import Image

from fastood.detector.classifier import deciding_classifier
from fastood.detector.inputs import Judged, OnFault, input_batches, normalised
from fastood.detector.sources import Source, image_sources, refuse_or_note, source_name
from fastood.detector.workers import computed, without_helpers
from fastood.images.opening import BadImage
from fastood.metrics.thresholds import GATE_KEYS, Thresholds, gate_columns
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations, SinglePass, evaluation_batch_size
from fastood.models.weights import ModelCard, as_built, as_stored, load_model
from fastood.reporting.findings import advice
from fastood.runs.folder import Run
from fastood.runs.plugins import check_gates_are_built_in, load_scores, method_state
from fastood.scores.keys import eval_settings
from fastood.scores.registry import KERNEL_HEAD, extra_activations, is_registered, needs_nudge
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.host import best_device
from fastood.system.terminal import note

PathLike = str | os.PathLike[str]
Picture = PathLike | bytes | Image.Image | np.ndarray | torch.Tensor
T = TypeVar("T")


class Predictor:
    """The part of a `Detector` that judges images. Scanning, calibrating and exporting build on it."""

    def __init__(
        self,
        classifier: Classifier,
        card: ModelCard,
        scorer: Scorer,
        gates: list[str],
        thresholds: Thresholds,
        temperature: float | None,
        import_scores: Callable[[Iterable[str]], None],
        folder: Path,
        trust_code: bool,
    ) -> None:
        """`temperature` is of the class probabilities. `import_scores` serves a copy in another process."""
        self.network, self.classes = classifier.to(scorer.device), list(card.classes)  # With its linear head.
        self.classifier = deciding_classifier(self.network, scorer, gates[0], temperature)
        self.scorer, self.gates, self.thresholds = scorer, gates, thresholds
        self.preprocessing = card.preprocessing
        self.temperature, self.folder = temperature, folder
        self._card, self._import_scores, self._trust_code = card, import_scores, trust_code
        self._has_advised = False
        crop, std, extras = card.preprocessing.crop, card.preprocessing.std, extra_activations(scorer.names)
        self.single_pass = computed(
            partial(SinglePass, classifier, crop, std, scorer.device, extras, scorer.settings.mirror),
            scorer.device,
        )

    @classmethod
    def load(
        cls, run: PathLike, device: str | torch.device | None = None, *, trust_code: bool = False
    ) -> Self:
        """Open a finished run as a detector.

        Args:
            run: The run's folder. None of its data sets is needed.
            device: Where to compute. The default is a GPU, if there is one.
            trust_code: Whether to import the `model.factory` and the `plugins` that the run names.

        Returns:
            The detector.

        Example:
            >>> detector = fastood.Detector.load("runs/mine", "cpu")
        """
        folder, device = Run(Path(run)), best_device(device)
        saved = folder.detector()
        folder.require(folder.model_file)
        gates = [saved[key] for key in GATE_KEYS]
        import_scores = partial(
            load_scores, plugins=saved.get("plugins", []), run=folder.folder, trust_code=trust_code
        )
        # Not in a worker, which would wait for ever to import a module that the caller is still importing.
        with without_helpers():
            check_gates_are_built_in(saved, folder.folder, trust_code)
            import_scores(gates)
            with suppress(InputError):  # The verdict does without the others.
                import_scores(saved["eval"]["scores"])
            settings = eval_settings(saved["eval"], gates, absent=saved["eval"])
            names = [name for name in (*settings.scores, *gates) if is_registered(name)]
            classifier, card = load_model(folder.model_file, trust_code)
            state = method_state(folder, classifier.head, names)
            scorer = Scorer(names, classifier.head, settings, device, state).load(folder, saved)
        rule = gates, Thresholds.saved(saved), saved.get("temperature")
        return cls(classifier, card, scorer, *rule, import_scores, folder.folder.absolute(), trust_code)

    def __reduce__(self) -> tuple[Any, ...]:
        """The network is built again from its card, since many networks cannot be pickled."""
        network = self._card, as_stored(self.network, self.network.state_dict())
        rule = self.gates, self.thresholds, self.temperature
        # As bytes, or multiprocessing would hold a file open for each tensor.
        content = pickle.dumps((network, self.scorer.state, rule, self._import_scores))
        return self._unpickled, (content, self.folder, self._trust_code)

    @classmethod
    def _unpickled(cls, content: bytes, folder: Path, trust_code: bool) -> Self:
        with without_helpers():
            (card, weights), state, (gates, thresholds, temperature), import_scores = pickle.loads(content)
            import_scores(state.names)
            with torch.random.fork_rng(devices=[]):
                classifier = card.build().eval()
            classifier.load_state_dict(as_built(classifier, weights))
            scorer = Scorer.restored(state, classifier.head)
        return cls(
            classifier, card, scorer, gates, thresholds, temperature, import_scores, folder, trust_code
        )

    def score(self, images: np.ndarray | torch.Tensor) -> dict[str, np.ndarray]:
        """Compute every score of the run's last evaluation.

        Args:
            images: uint8 pixels [N, H, W, 3]. Images of the training beton's size count as prepared
                already, and others are resized as its source files were.

        Returns:
            An array [N] for each score, by its name. Higher means more familiar.

        Example:
            >>> detector.score(pixels)["energy"]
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
        """Give each image's class and verdict.

        Args:
            paths: Files, folders, a file's bytes, Pillow images or uint8 RGB arrays: one, a list, or an
                iterator, which may reuse one image or buffer. A run with a range also takes deeper greys
                [H, W]. Each is prepared as the training images were, but for a beton's JPEG compression.
            skip_bad: Whether a broken image gets an answer with an `error`, and does not raise.

        Returns:
            A dictionary for each image. `path` is its file, or None. `class` is the likeliest class, and
            `probability` the chance that this is right if the image is known; a run that has no images
            to calibrate it on lacks it. `verdict` is "known", "semantic_ood" or "true_ood". `score` and
            `domain_score` are what was compared with `thresholds.upper` and `thresholds.domain`.

        Example:
            >>> stopped = [each["path"] for each in detector.predict("today") if each["verdict"] != "known"]
        """
        sources = image_sources(paths, self.preprocessing.preparation)
        answers: dict[int, dict[str, Any]] = {}
        self.advise()

        def on_fault(at: int, fault: BadImage) -> None:
            refuse_or_note(sources[at], at, fault, skip_bad)
            answers[at] = {"error": str(fault)}

        for places, judged in self.judge_all(sources, on_fault):
            answers.update(zip(places, judged.answers, strict=True))
        return [
            {"path": str(source) if isinstance(source, Path) else None} | answers[at]
            for at, source in enumerate(sources)
        ]

    def embed(self, images: Picture | Iterable[Picture]) -> np.ndarray:
        """Compute the features that the head is given.

        Args:
            images: Whatever `predict` takes.

        Returns:
            A float32 array [N, D].

        Example:
            >>> features = detector.embed("today")
        """
        sources = image_sources(images, self.preprocessing.preparation)
        parts = self._each_batch(lambda each: each["features"].cpu().numpy(), sources, [])
        return np.concatenate([np.empty((0, self.classifier.head.in_features), np.float32), *parts])

    def advise(self) -> None:
        if self.thresholds.findings and not self._has_advised:
            self._has_advised = True
            note(advice(self.thresholds, self.folder))

    @property
    def batch_size(self) -> int:
        crop, device = self.preprocessing.crop, self.scorer.device
        return self.scorer.settings.batch_size or evaluation_batch_size(crop, len(self.classes), device)

    def judge(self, pixels: np.ndarray) -> Judged:
        """Of one batch that has the network's size, uint8 [N, H, W, 3]."""
        return self._through_network(partial(self._judged, pixels), pixels, self.gates)

    def judge_all(self, sources: Sequence[Source], on_fault: OnFault) -> Iterator[tuple[list[int], Judged]]:
        """Each batch as it comes, with the positions of its images."""
        for places, pixels in input_batches(sources, self.preprocessing, self.batch_size, on_fault):
            yield places, self.judge(pixels)

    def class_outputs(self, features: torch.Tensor, scorer: Scorer | None = None) -> torch.Tensor:
        """`scorer` stands in for its own."""
        head = (scorer or self.scorer).state.kernel_head
        if head and self.gates[0] == KERNEL_HEAD:
            return head.outputs(features)
        return self.single_pass.network.logits(features)

    def _judged(self, pixels: np.ndarray, activations: Activations) -> Judged:
        scores = gate_columns(self.scorer.score(activations, self.gates), self.gates)
        logits = self.class_outputs(activations["features"]).cpu().double() / (self.temperature or 1)
        columns = {
            "class": [self.classes[label] for label in logits.argmax(1).tolist()],
            "score": scores[:, 0].tolist(),
            "verdict": self.thresholds.verdicts(*scores.T),
            "domain_score": scores[:, 1].tolist(),
        }
        if self.temperature:
            columns["probability"] = logits.softmax(1).amax(1).tolist()
        answers = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        features = activations["features"].cpu().numpy()
        return Judged(pixels, features, scores, logits.numpy(), answers)

    def _each_batch(
        self, use: Callable[[Activations], T], sources: Sequence[Source], names: Sequence[str]
    ) -> Iterator[T]:
        def refuse(at: int, fault: BadImage) -> None:
            raise InputError(f"Cannot use {source_name(sources[at], at)}: {fault}.")

        for _, pixels in input_batches(sources, self.preprocessing, self.batch_size, refuse):
            yield self._through_network(use, pixels, names)

    def _through_network(
        self, use: Callable[[Activations], T], pixels: np.ndarray, names: Sequence[str]
    ) -> T:
        """A batch at a time, so that other callers and Ctrl-C get their turn."""
        device, odin = self.scorer.device, self.scorer.odin_step(names)

        def work() -> T:
            images = normalised(torch.from_numpy(pixels).to(device), self.preprocessing)
            return use(self.single_pass(images, odin, needs_nudge(names)))

        return computed(work, device)
