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

from fastood.detector.gates import Gate, gate_columns, gates_of
from fastood.detector.inputs import Judged, OnFault, input_batches, normalised
from fastood.detector.sources import Source, image_sources, refuse_or_note, source_name
from fastood.detector.thresholds import Thresholds
from fastood.detector.workers import computed, without_helpers
from fastood.images.opening import BadImage
from fastood.models.classifier import Classifier
from fastood.models.single_pass import Activations, SinglePass, evaluation_batch_size
from fastood.models.weights import ModelCard, as_built, as_stored, load_model
from fastood.reporting.findings import advice
from fastood.runs.folder import Run
from fastood.runs.plugins import load_scores, method_state
from fastood.scores.keys import eval_settings
from fastood.scores.registry import KERNEL_HEAD, extra_activations, is_registered, needs_nudge
from fastood.scores.scorer import Scorer
from fastood.system.errors import InputError
from fastood.system.host import best_device
from fastood.system.terminal import note

PathLike = str | os.PathLike[str]
Picture = PathLike | bytes | Image.Image | np.ndarray | torch.Tensor
T = TypeVar("T")


class Detector:
    """Make one with `Detector.load` or `fastood.build`. It needs the run folder and none of the data sets.

    Several threads may call it at once, it works after a fork, and it can be pickled.
    """

    classifier: Classifier  # Normalised images to logits; has `.features(images)` and `.head`.
    classes: list[str]  # In the order of the logits.
    thresholds: Thresholds  # Has `.upper` and `.domain`.

    def __init__(
        self,
        classifier: Classifier,
        card: ModelCard,
        scorer: Scorer,
        gates: list[Gate],
        thresholds: Thresholds,
        temperature: float | None,
        import_scores: Callable[[Iterable[str]], None],
        folder: Path,
        trust_code: bool,
    ) -> None:
        """`temperature` is of the class probabilities. `import_scores` serves a copy in another process."""
        self.classifier, self.classes = classifier.to(scorer.device), list(card.classes)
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
    ) -> "Detector":
        """On the GPU if there is one. A run's `model.factory` and `plugins` are imported only on trust."""
        folder, device = Run(Path(run)), best_device(device)
        saved = folder.detector()
        folder.require(folder.model_file)
        gates = gates_of(saved["score"], saved["domain_score"])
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
            state = method_state(folder, classifier.head, names)
            scorer = Scorer(names, classifier.head, settings, device, None, state).load(folder, saved)
        rule = gates, _advised(Thresholds.saved(saved), run), saved.get("temperature")
        return cls(classifier, card, scorer, *rule, import_scores, folder.folder.absolute(), trust_code)

    def __reduce__(self) -> tuple[Any, ...]:
        """The network is built again from its card, since many networks cannot be pickled."""
        network = self._card, as_stored(self.classifier, self.classifier.state_dict())
        rule = self.gates, self.thresholds, self.temperature
        # As bytes, or multiprocessing would hold a file open for each tensor.
        content = pickle.dumps((network, self.scorer.state, rule, self._import_scores))
        return self._unpickled, (content, self.folder, self._trust_code)

    @classmethod
    def _unpickled(cls, content: bytes, folder: Path = Path(), trust_code: bool = False) -> "Detector":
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
        """`path`, `class`, `score`, `verdict`, `probability` and `domain_score` of each image.

        It takes files, folders, files' bytes, Pillow images and uint8 arrays. With `skip_bad`, a broken image
        has only its `path` and an `error`.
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
        """The features that the head is given, float32 [N, D]. It takes what `predict` takes."""
        sources = image_sources(images, self.preprocessing.preparation)
        parts = self._each_batch(lambda each: each["features"].cpu().numpy(), sources, [])
        return np.concatenate([np.empty((0, self.classifier.head.in_features), np.float32), *parts])

    def scan(
        self, folder: PathLike, output: PathLike | None = None, *, skip_bad: bool = False
    ) -> dict[str, Any]:
        """What is new in a folder, as scan.json holds it. With `output`, its files are written there."""
        from fastood.workflows.scan import scan

        return scan(self, Path(folder), _optional(output), skip_bad)

    def calibrate(
        self,
        known: PathLike | None = None,
        unrelated: PathLike | None = None,
        accept: float | None = None,
        *,
        skip_bad: bool = False,
    ) -> dict[str, Any]:
        """Sets the thresholds anew, here and in the run's folder. Returns what metrics.json then holds."""
        from fastood.workflows.calibrate import calibrate

        metrics = calibrate(
            self.folder, _optional(known), _optional(unrelated), accept, skip_bad, lambda: self
        )
        self.thresholds = _advised(Thresholds.saved(metrics["detector"]), self.folder)
        return metrics

    def export(self, path: PathLike, *, int8: bool = False) -> dict[str, Any]:
        """Writes one ONNX file, or with the suffix .safetensors the network's weights.

        Returns the file's metadata, which with `int8` has the `agreement`.
        """
        from fastood.workflows.export_weights import SUFFIX, export_weights

        if Path(path).suffix.lower() == SUFFIX:
            return export_weights(self.folder, Path(path), int8, self._trust_code)

        from fastood.workflows.export import export

        return export(self._on_cpu(), Path(path), int8)

    # From here on, all is internal.

    def advise(self) -> None:
        if self.thresholds.advice and not self._has_advised:
            self._has_advised = True
            note(self.thresholds.advice)

    @property
    def batch_size(self) -> int:
        crop, device = self.preprocessing.crop, self.scorer.device
        return self.scorer.settings.batch_size or evaluation_batch_size(crop, len(self.classes), device)

    def judge(self, pixels: np.ndarray) -> Judged:
        """Of one batch that has the network's size, uint8 [N, H, W, 3]."""
        return self._through_network(
            partial(self._judged, pixels), pixels, [each.score for each in self.gates]
        )

    def judge_all(self, sources: Sequence[Source], on_fault: OnFault) -> Iterator[tuple[list[int], Judged]]:
        """Each batch as it comes, with the positions of its images."""
        for places, pixels in input_batches(sources, self.preprocessing, self.batch_size, on_fault):
            yield places, self.judge(pixels)

    def class_outputs(self, features: torch.Tensor, scorer: Scorer | None = None) -> torch.Tensor:
        """`scorer` stands in for its own."""
        if self.gates[0].score == KERNEL_HEAD:
            return (scorer or self.scorer).kernel_outputs(features)
        return self.single_pass.network.logits(features)

    def _judged(self, pixels: np.ndarray, activations: Activations) -> Judged:
        table = self.scorer.score(activations, [gate.score for gate in self.gates])
        values = {gate.key: table[gate.score] for gate in self.gates}
        logits = self.class_outputs(activations["features"]).cpu().double() / (self.temperature or 1)
        columns = {
            "class": [self.classes[label] for label in logits.argmax(1).tolist()],
            "score": values["score"].tolist(),
            "verdict": self.thresholds.verdicts(*values.values()),
        }
        columns |= {key: each.tolist() for key, each in values.items()}
        if self.temperature:
            columns["probability"] = logits.softmax(1).amax(1).tolist()
        answers = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        features = activations["features"].cpu().numpy()
        return Judged(pixels, features, gate_columns(table, self.gates), logits.numpy(), answers)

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

    def _on_cpu(self) -> "Detector":
        if self.scorer.device.type == "cpu":
            return self
        return self.load(self.folder, "cpu", trust_code=self._trust_code)


def _advised(thresholds: Thresholds, run: PathLike) -> Thresholds:
    return replace(thresholds, advice=advice(thresholds, run))


def _optional(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
