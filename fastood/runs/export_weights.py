"""A run's network as one file that holds nothing else: no optimiser, no path and no training image."""

from pathlib import Path
from typing import Any

from fastood.models.library_weights import write_library_weights
from fastood.models.weights import load_model
from fastood.runs.folder import Run
from fastood.scores.registry import KERNEL_HEAD
from fastood.system.errors import InputError
from fastood.system.tensor_files import read_tensors
from fastood.system.terminal import note

SUFFIX = ".safetensors"


def export_weights(folder: Path, path: Path, int8: bool, trust_code: bool) -> dict[str, Any]:
    """Returns the card that the file holds."""
    run = Run(folder)
    run.require(run.model_file)
    if int8:
        raise InputError(f"--int8 is for a .onnx file, and {path} is none.")
    for owner in map(Run, path.resolve().parents[:2]):
        if owner.started and _is_own_file(owner, path.resolve()):
            raise InputError(
                f"{path} would take the place of a file of the run {owner.folder}. Name another."
            )
    if path.exists():  # It may be the pretrained weights, in a model's folder.
        try:
            read_tensors(path)
        except InputError:
            raise InputError(f"{path} exists, and fastood did not write it. Name another file.") from None
    if run.detector_file.exists() and run.detector()["score"] == KERNEL_HEAD:
        raise InputError(
            f"{folder} reads its classes from the kernel head, which is no part of its network. "
            "Export to .onnx."
        )
    classifier, card = load_model(run.model_file, trust_code)
    metadata = write_library_weights(path, classifier, card)
    note(f"Wrote {path}: {path.stat().st_size / 1e6:,.1f} MB, for {len(card.classes):,} classes.")
    if card.feature_length:
        note(
            f"The run reads its classes from features of length {card.feature_length:g}. Scale them likewise."
        )
    return metadata


def _is_own_file(run: Run, path: Path) -> bool:
    files = run.model_file, run.method_file, run.statistics_file, run.examples_file, run.fitted_file
    return path in files or path.parent in (run.checkpoints, run.features)
