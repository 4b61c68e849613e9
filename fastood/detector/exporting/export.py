"""A detector as one ONNX file: normalisation, network, scores and verdict."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from PIL import Image
from torch import Tensor

from fastood.detector.exporting.graphs import (
    Tensors,
    chained,
    constant_bytes,
    in_float32,
    runner,
    serialised,
    traced,
)
from fastood.detector.exporting.quantising import quantised, smooth
from fastood.detector.exporting.refitting import Network, Refitting, Rule
from fastood.detector.inputs import normalised
from fastood.detector.predictor import Predictor
from fastood.images.photo_crops import photo_crops
from fastood.images.preparing import cropped
from fastood.metrics.thresholds import GATE_KEYS
from fastood.models.single_pass import Activations, SinglePass
from fastood.reporting.findings import advice
from fastood.runs.folder import Run
from fastood.scores.registry import extra_activations, needs_gradient
from fastood.system.errors import InputError, TrainingError, first_line
from fastood.system.files import write_bytes
from fastood.system.terminal import note

ONNX_FORMAT = 1
MAX_BYTES = (1 << 31) - (1 << 24)  # Of one protobuf, less room for the nodes.
CHECKED_IMAGES, TRACED_IMAGES = 12, 3
FLOAT32_ERROR = 3e-7
TOLERANCE = 2e-3  # Relative to a score's size.


def export(detector: Predictor, path: Path, int8: bool) -> dict[str, Any]:
    """`detector` is on the CPU. Nothing is written unless the graph gives its answers."""
    _check_exportable(detector, path)
    refitting, pixels = Refitting(detector) if int8 else None, _some_pixels(detector)
    rule, metadata = Rule(detector.scorer, detector.thresholds, detector.temperature), {}
    with torch.no_grad():
        preparing, example = (
            partial(_prepared, detector),
            {"images": torch.from_numpy(pixels[:TRACED_IMAGES])},
        )
        graph, network = _network_graph(detector, preparing(example), refitting)
        if refitting:
            rule, metadata["agreement"] = refitting.rule_for(network)
        graph = chained(serialised(traced(preparing, example)), graph)
        model = _with_rule(graph, network, rule, detector, pixels)
    metadata = _metadata(detector, rule) | metadata
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    write_bytes(path, model.SerializeToString())
    note(f"Wrote {path}: {path.stat().st_size / 1e6:,.1f} MB, checked against the detector.")
    if agreement := metadata.get("agreement"):
        note(
            f"Its thresholds are set anew. Agreement with the detector on the run's {agreement['images']:,} "
            f"test images: {agreement['verdicts']:.1%} of verdicts and {agreement['classes']:.1%} of classes."
        )
    return metadata


def _check_exportable(detector: Predictor, path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} should end in .onnx, or in .safetensors for the weights alone.")
    if detector.thresholds.upper is None:
        raise InputError(
            f"This run gives no verdicts to export. {advice(detector.thresholds, detector.folder)}"
        )
    for key, score in zip(GATE_KEYS, detector.gates, strict=True):
        if needs_gradient([score]):
            raise InputError(" It takes a gradient. ".join(_refusal(key, score)))
    _check_size(sum(each.nbytes for each in detector.single_pass.network.state_dict().values()), 0)


def _check_size(network: int, scores: int) -> None:
    if network + scores > MAX_BYTES:
        remedy = (
            "Take a smaller backbone." if network > scores else "Take another score, or no eval.whole_bank."
        )
        kept = f", and what the scores keep of the training images {scores / 2**30:.2f} GiB" if scores else ""
        raise InputError(
            f"One ONNX file holds at most 2 GiB, but the network's weights take {network / 2**30:.2f} GiB"
            f"{kept}. {remedy}"
        )


def _some_pixels(detector: Predictor) -> np.ndarray:
    photos = map(Image.fromarray, photo_crops(CHECKED_IMAGES, range(100, 400)))
    pixels = np.stack([cropped(detector.preprocessing, image) for image in photos])
    pixels[0] = np.random.default_rng(0).integers(256, size=pixels[0].shape)
    return pixels


def _prepared(detector: Predictor, given: Tensors) -> Tensors:
    return {"normalised": normalised(given["images"], detector.preprocessing)}


def _network_graph(
    detector: Predictor, example: Tensors, refitting: Refitting | None
) -> tuple[ModelProto, Network]:
    """And what it should compute. For the quantised network, only the graph itself can say that."""
    steps, extras = detector.preprocessing, extra_activations(detector.gates)
    scorer = detector.scorer
    own = SinglePass(detector.network, steps.crop, steps.std, scorer.device, extras, scorer.settings.mirror)
    with _blaming("The network cannot be exported:"):
        if refitting:
            smooth(own.network.backbone, refitting.some_images)
        graph = serialised(traced(lambda given: own.forward(given["normalised"]), example, own.network))
        if refitting:
            graph = quantised(graph, refitting.some_images.numpy())
        run = runner(graph)

    def by_the_graph(images: Tensor) -> Activations:
        return {name: torch.from_numpy(each) for name, each in run({"normalised": images.numpy()}).items()}

    return graph, by_the_graph if refitting else own.forward


def _with_rule(
    graph: ModelProto, network: Network, rule: Rule, detector: Predictor, pixels: np.ndarray
) -> ModelProto:
    def activations(rows: slice) -> Activations:
        return network(normalised(torch.from_numpy(pixels[rows]), detector.preprocessing))

    def checked(model: ModelProto) -> ModelProto:
        run = runner(model)
        for rows in (slice(None), slice(1)):  # Other sizes than the traced one.
            _check(run({"images": pixels[rows]}), _answer(detector, rule, activations(rows)), rule)
        return model

    example = activations(slice(TRACED_IMAGES))
    try:
        with _blaming("The scores cannot be exported:"):
            judging = traced(partial(_answer, detector, rule), example, detector.single_pass.network.head)
            _check_size(graph.ByteSize(), constant_bytes(judging))
            narrow = serialised(in_float32(judging))
            if _survives_rounding(detector, rule, narrow, activations(slice(None))):
                with suppress(TrainingError):
                    return checked(chained(graph, narrow))
            note("Warning: in float32 these scores would give other answers, so the graph needs float64.")
            return checked(chained(graph, serialised(judging)))
    except _Unexportable:
        for key, score in zip(GATE_KEYS, detector.gates, strict=True):
            _try_alone(key, score, rule, example)
        raise


def _answer(detector: Predictor, rule: Rule, activations: Tensors) -> Tensors:
    table = rule.scorer.score_at_once(activations, detector.gates)
    logits = detector.class_outputs(activations["features"], rule.scorer)
    score, domain_score = (table[name] for name in detector.gates)
    # As tensors, since the exporter rounds a Python number to float32.
    cuts = {name: score.new_tensor(at) for name, at in _cuts(rule).items()}
    verdict = replace(rule.thresholds, **cuts).verdict_numbers(score, domain_score)  # type: ignore[arg-type]
    answer = {"class": logits.argmax(1), "verdict": verdict, "score": score, "domain_score": domain_score}
    if rule.temperature:
        answer["probability"] = (logits / rule.temperature).softmax(1).amax(1)
    return answer


def _survives_rounding(detector: Predictor, rule: Rule, narrow: ModelProto, given: Activations) -> bool:
    """rmds is a small difference of large numbers, and a sure network's msp is 1 on both sides of a cut."""
    known, cuts = Run(detector.folder).calibration().known, detector.thresholds
    found = runner(narrow)({name: each.numpy() for name, each in given.items()})
    expected = _answer(detector, rule, given)
    for key, column in (("score", 0), ("domain_score", -1)):
        if not np.allclose(found[key], expected[key].numpy(), 1e-4, TOLERANCE * known[:, column].std()):
            return False
    for column, cut in ((0, cuts.upper), (-1, cuts.domain)):
        if cut is not None and np.isclose(np.unique(known[:, column]), cut, FLOAT32_ERROR, 0).sum() > 2:
            return False
    return True


def _check(found: Mapping[str, np.ndarray], expected: Tensors, rule: Rule) -> None:
    for key in expected.keys() - {"class", "verdict"}:
        wanted = expected[key].numpy()
        slack = TOLERANCE * np.abs(wanted).mean() + 1e-9  # These images may all score 0.
        if not np.allclose(found[key], wanted, TOLERANCE, slack):
            raise TrainingError(f"The graph gives another {key} than the detector, so nothing was written.")
    # By the graph's own scores, since one may lie at a threshold.
    verdicts = rule.thresholds.verdict_numbers(found["score"], found["domain_score"])
    if (found["class"] != expected["class"].numpy()).any() or (found["verdict"] != verdicts).any():
        raise TrainingError("The graph gives other answers than the detector, so nothing was written.")


def _metadata(detector: Predictor, rule: Rule) -> dict[str, Any]:
    return {
        "format": ONNX_FORMAT,
        "classes": detector.classes,
        "verdicts": list(rule.thresholds.choices),
        "resize": [step.as_saved() for step in detector.preprocessing.steps],
        "range": detector.preprocessing.preparation.range,
        "scores": dict(zip(GATE_KEYS, detector.gates, strict=True)),
        "thresholds": _cuts(rule),
    }


def _cuts(rule: Rule) -> dict[str, float | None]:
    return {name: getattr(rule.thresholds, name) for name in ("upper", "domain")}


class _Unexportable(InputError):
    pass


@contextmanager
def _blaming(lead: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (InputError, TrainingError):
        raise
    except Exception as error:  # The exporter and the runtime have many exception types.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise _Unexportable(f"{lead} {first_line(cause)[:200]} {remedy}".rstrip()) from None


def _try_alone(key: str, score: str, rule: Rule, example: Tensors) -> None:
    with _blaming(*_refusal(key, score)):
        runner(serialised(traced(lambda given: rule.scorer.score_at_once(given, [score]), example)))


def _refusal(key: str, score: str) -> tuple[str, str]:
    """The words before the cause, and those after it."""
    return (f"The score {score} cannot be exported.", f"Choose another: fastood eval RUN detector.{key}=knn")
