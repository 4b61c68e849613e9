"""New thresholds for a finished run, from its folder and perhaps some new images."""

import math
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from fastood.converters.encoding import Encoder, Sample
from fastood.data.splits import Splits
from fastood.detector.calibration import Calibration
from fastood.detector.gates import gate_columns, gates_of
from fastood.detector.thresholds import Thresholds
from fastood.images.finding import find_images
from fastood.images.near_copies import first_alike, leaders_of, pairs_with, sketch, sketch_pairs
from fastood.images.opening import BadImage, open_rgb
from fastood.recipe import Recipe
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.studies.results import Result
from fastood.system.errors import InputError
from fastood.system.files import FORMAT, write_json, write_npz
from fastood.system.preparation import Preparation
from fastood.system.terminal import note
from fastood.workflows.predict import Detector
from fastood.workflows.results import threshold_facts, verdict_counts

CHECKED_IMAGES = 64


def calibrate(
    folder: Path,
    known: Path | None,
    unrelated: Path | None,
    accept: float | None,
    skip_bad: bool,
    trust_code: bool,
) -> dict[str, Any]:
    """What is not given stays as it was. Returns what metrics.json then holds."""
    if known is None and unrelated is None and accept is None:
        raise InputError("There is nothing to change. Give --known, --unrelated or --accept.")
    if accept is not None and not 0 < accept <= 1:
        raise InputError(f"--accept is {accept:g}, but should be a share above 0 and at most 1, such as 0.9.")
    (run := Run(folder)).require(run.detector_file)
    with run.locked():
        result, saved = Result(folder), run.detector()
        metrics, gates = run.metrics(), gates_of(saved["score"], saved.get("domain_score"))
        settings = metrics["settings"]["detector"] | ({"accept": accept} if accept else {})
        calibration = _kept(run)
        if known or unrelated:
            if known:
                _warn_of_training_images(result.recipe, known)
            detector = Detector.load(folder, trust_code=trust_code)
            detector.thresholds = Thresholds()  # The old ones are about to go, and their advice too.
            if known:
                scores, files = _scored(detector, known, skip_bad)
                calibration = Calibration(scores, calibration.unrelated, _copies_among(files))
            if unrelated:
                calibration = replace(calibration, unrelated=_scored(detector, unrelated, skip_bad)[0])
        if not len(calibration.known) and (accept or saved["upper"] is None):
            raise InputError(
                f"{folder} keeps no scores of validation images. Give known images that were not trained on: "
                "--known FOLDER"
            )
        thresholds = _completed(calibration, Thresholds.saved(saved)).thresholds(
            settings["accept"], settings["reject"]
        )
        facts = threshold_facts(thresholds) | {
            "acceptance": calibration.acceptance(thresholds),
            "calibrated": True,
        }
        tested = gate_columns({gate.score: result.column(gate.score) for gate in gates}, gates)
        metrics["confusion"] = verdict_counts(thresholds, tested, result.members)
        metrics["detector"] |= facts
        metrics["settings"]["detector"] = settings
        with run.replacing_results() as replacement:
            write_npz(replacement.calibration_file, asdict(calibration))
            write_json(replacement.detector_file, saved | facts | {"format": FORMAT})
            write_json(replacement.metrics_file, metrics)
        write_run_page(folder)
    return metrics


def _kept(run: Run) -> Calibration:
    if not run.calibration_file.exists():  # A run of format 1.
        return Calibration(np.empty((0, 1)), np.empty((0, 1)))
    try:
        with np.load(run.calibration_file, allow_pickle=False) as arrays:
            return Calibration(**arrays)
    except (TypeError, ValueError, EOFError, BadZipFile):
        raise InputError(
            f"{run.calibration_file} is damaged. Write it again: fastood eval {run.folder}"
        ) from None


def _warn_of_training_images(recipe: Recipe, folder: Path) -> None:
    """Only where the training file is at hand, and by some of the images."""
    with suppress(InputError, BadImage):
        train, names = Splits(recipe.data, recipe.seed).train, find_images(folder)
        if provenance := train.beton.catalog.provenance:
            seen, encoder = (
                set(map(bytes, provenance.content_hashes[train.indices])),
                Encoder(Preparation(1), None),
            )
            for name in names[:: -(-len(names) // CHECKED_IMAGES)]:
                if encoder.encode(Sample(name, folder / name)).content_hash in seen:
                    note(f"Warning: {folder / name} was trained on. Such images set too strict thresholds.")
                    return


def _scored(detector: Detector, folder: Path, skip_bad: bool) -> tuple[np.ndarray, list[Path]]:
    rows = [row for row in detector.predict(folder, skip_bad=skip_bad) if "error" not in row]
    if not rows:
        raise InputError(f"None of the images in {folder} can be used.")
    scores = np.array([[row[gate.key] for gate in detector.gates] for row in rows])
    return scores, [Path(row["path"]) for row in rows]


def _copies_among(files: list[Path]) -> np.ndarray:
    """A number for each image, which its copies and near copies share."""
    sketches = [sketch(open_rgb(file)) for file in files]
    near = sketch_pairs(b"".join(sketches), [np.arange(len(files))])
    return leaders_of(len(files), pairs_with(first_alike(np.array(sketches))), near)


def _completed(calibration: Calibration, old: Thresholds) -> Calibration:
    """Where the scores were not kept, the one score that gives the old threshold again stands in for them."""
    if not len(calibration.known):
        calibration = replace(calibration, known=np.array([[old.upper]]))
    if old.domain is not None:
        return calibration
    if not len(calibration.unrelated) and old.lower is not None:
        calibration = replace(calibration, unrelated=np.array([[math.nextafter(old.lower, -math.inf)]]))
    return calibration
