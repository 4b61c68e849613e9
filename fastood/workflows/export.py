"""A detector as one ONNX file: normalisation, network, scores and verdict."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxscript import ir
from PIL import Image
from torch import Tensor, nn

from fastood.detector.gates import Gate
from fastood.detector.inputs import cropped, normalised
from fastood.images.photo_crops import photo_crops
from fastood.models.single_pass import Activations
from fastood.scores.registry import needs_perturbation
from fastood.system.errors import InputError, TrainingError, first_line
from fastood.system.files import write_bytes
from fastood.system.warning_filters import ignoring_warnings
from fastood.workflows.predict import Detector

OUTPUTS = ("class", "verdict", "score", "domain_score")
ONNX_FORMAT = 1
MAX_BYTES = 2_000_000_000  # Of one protobuf.
CHECKED_IMAGES = 12
TOLERANCE = 2e-3  # Relative to a score's size.


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any], *owned: nn.Module) -> None:
        super().__init__()
        self.function, self.owned = function, nn.ModuleList(owned)

    def forward(self, argument: Any) -> Any:
        return self.function(argument)


def export_onnx(detector: Detector, path: Path) -> None:
    """`detector` is on the CPU. Nothing is written unless the graph gives its answers."""
    preprocessing, single_pass, gates = detector.preprocessing, detector.single_pass, detector.gates
    if detector.thresholds.upper is None:
        raise InputError(f"This run gives no verdicts to export. {detector.thresholds.advice}")
    for gate in gates:
        if needs_perturbation([gate.score]):
            raise InputError(_refusal(gate, "It takes a gradient."))

    def answer(images: Tensor) -> tuple[Tensor, ...]:
        activations = single_pass.forward(normalised(images, preprocessing))
        table = detector.scorer.score_at_once(activations, [gate.score for gate in gates])
        score, domain_score = table[gates[0].score], table[gates[-1].score]
        label = detector.class_outputs(activations["features"]).argmax(1)
        return (
            label,
            detector.thresholds.verdict_numbers(score, domain_score),
            score.clone(),
            domain_score.clone(),
        )

    photos = map(Image.fromarray, photo_crops(CHECKED_IMAGES, range(100, 400)))
    pixels = np.stack([cropped(preprocessing, image) for image in photos])
    pixels[0] = np.random.default_rng(0).integers(256, size=pixels[0].shape)
    with torch.no_grad():
        # This also fits what the scores keep, which the graph then holds as constants.
        expected = [each.numpy() for each in answer(torch.from_numpy(pixels))]
        try:
            model = _converted(
                Function(answer, single_pass.network), torch.from_numpy(pixels[:3]), "images", OUTPUTS
            )
            if model.ByteSize() > MAX_BYTES:
                raise InputError(
                    "The graph would pass 2 GB, the limit of one ONNX file. Do without eval.whole_bank."
                )
            for key, value in _metadata(detector).items():
                model.metadata_props.add(key=key, value=value)
            session = _session(content := model.SerializeToString())
        except InputError:
            raise
        except Exception as error:  # The exporter and the runtime have many exception types.
            _name_the_cause(
                detector, single_pass.forward(normalised(torch.from_numpy(pixels[:3]), preprocessing))
            )
            raise InputError(f"The network cannot be exported: {_cause(error)}") from None
    for rows in (slice(None), slice(1)):  # Other sizes than the traced one.
        _check(session.run(None, {"images": pixels[rows]}), [each[rows] for each in expected], detector)
    write_bytes(path, content)


def _metadata(detector: Detector) -> dict[str, str]:
    facts = {
        "format": ONNX_FORMAT,
        "classes": detector.classes,
        "verdicts": detector.thresholds.choices,
        "resize": [step.as_saved() for step in detector.preprocessing.steps],
        "scores": {gate.key: gate.score for gate in detector.gates},
        "thresholds": {name: getattr(detector.thresholds, name) for name in ("upper", "lower", "domain")},
    }
    return {key: json.dumps(value) for key, value in facts.items()}


def _converted(module: nn.Module, example: Any, name: str | None = None, outputs: Any = None) -> Any:
    batch = {0: torch.export.Dim("N")}
    shapes = [batch] * len(example) if isinstance(example, list) else batch
    with _quietly():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=name and [name],
            output_names=outputs,
            dynamic_shapes=(shapes,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Stack traces, with this machine's paths. Those of nodes may lie in the branches of another.
    for node in ir.traversal.RecursiveGraphIterator(program.model.graph):
        node.metadata_props.clear()
    model = program.model_proto
    for each in (*model.graph.value_info, *model.graph.input, *model.graph.output, model.graph):
        del each.metadata_props[:]
    return model


def _session(content: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _name_the_cause(detector: Detector, activations: Activations) -> None:
    def score(name: str, tensors: list[Tensor]) -> Tensor:
        return detector.scorer.score_at_once(dict(zip(activations, tensors, strict=True)), [name])[name]

    for gate in detector.gates:
        try:
            alone = Function(partial(score, gate.score))
            _session(_converted(alone, list(activations.values())).SerializeToString())
        except Exception as error:
            raise InputError(_refusal(gate, _cause(error))) from None


def _check(found: list[np.ndarray], expected: list[np.ndarray], detector: Detector) -> None:
    for at, key in enumerate(OUTPUTS[2:], 2):
        slack = TOLERANCE * np.abs(expected[at]).mean() + 1e-9  # These images may all score 0.
        if not np.allclose(found[at], expected[at], TOLERANCE, slack):
            raise TrainingError(f"The graph gives another {key} than the detector, so nothing was written.")
    # By the graph's own scores, since one may lie at a threshold.
    if (found[0] != expected[0]).any() or (found[1] != detector.thresholds.verdict_numbers(*found[2:])).any():
        raise TrainingError("The graph gives other answers than the detector, so nothing was written.")


def _refusal(gate: Gate, cause: str) -> str:
    remedy = f"Choose another: fastood eval RUN detector.{gate.key}=knn"
    return f"The score {gate.score} cannot be exported. {cause} {remedy}"


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return first_line(error)[:200]


@contextmanager
def _quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with ignoring_warnings(), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(disabled)
