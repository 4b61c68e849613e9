"""New thresholds for a finished run, from its folder and perhaps some new images."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastood.detector.calibration import Calibration
from fastood.detector.gates import gate_columns, gates_of
from fastood.detector.thresholds import Thresholds
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.scanning.examples import MOST_JUDGED, Examples, at_most
from fastood.studies.results import Result
from fastood.system.errors import InputError
from fastood.system.files import FORMAT, read_npz, write_json, write_npz
from fastood.system.terminal import note
from fastood.workflows.ledgers import trained_on
from fastood.workflows.results import threshold_facts, verdict_counts
from fastood.workflows.survey import Survey, survey

if TYPE_CHECKING:
    from fastood.workflows.predict import Detector

CHECKED_IMAGES = 64


def calibrate(
    folder: Path,
    known: Path | None,
    unrelated: Path | None,
    accept: float | None,
    skip_bad: bool,
    loaded: Callable[[], Detector],
) -> dict[str, Any]:
    """What is not given stays as it was. Returns what metrics.json then holds.

    `loaded` gives the detector, which only new images need.
    """
    if known is None and unrelated is None and accept is None:
        raise InputError("There is nothing to change. Give --known, --unrelated or --accept.")
    if accept is not None and not 0 < accept <= 1:
        raise InputError(f"--accept is {accept:g}, but should be a share above 0 and at most 1, such as 0.9.")
    (run := Run(folder)).require(run.detector_file)
    with run.locked():
        result, saved = Result(folder), run.detector()
        metrics, gates = run.metrics(), gates_of(saved["score"], saved.get("domain_score"))
        settings = metrics["settings"]["detector"] | ({"accept": accept} if accept else {})
        calibration = kept_calibration(run)
        examples = None
        detector = loaded() if known or unrelated else None
        if detector and known:
            images = survey(detector, known, skip_bad)
            _warn_of_training_images(detector, images.files)
            calibration = Calibration(images.cohort.scores, calibration.unrelated, images.cohort.originals())
            examples = _examples_with(run, images, detector)
        if detector and unrelated:
            calibration = replace(calibration, unrelated=survey(detector, unrelated, skip_bad).cohort.scores)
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
        if known:  # It was made for images that were taken as the first ones were.
            facts |= {"forecast": None, "other_known_images": True}
        tested = gate_columns({gate.score: result.column(gate.score) for gate in gates}, gates)
        metrics["confusion"] = verdict_counts(thresholds, tested, result.members)
        metrics["detector"] |= facts
        metrics["settings"]["detector"] = settings
        with run.replacing_results() as replacement:
            write_npz(replacement.calibration_file, asdict(calibration))
            if examples:
                examples.save(replacement.examples_file)
            write_json(replacement.detector_file, saved | facts | {"format": FORMAT})
            write_json(replacement.metrics_file, metrics)
        write_run_page(folder)
    return metrics


def kept_calibration(run: Run) -> Calibration:
    if not run.calibration_file.exists():  # A run of format 1.
        return Calibration(np.empty((0, 1)), np.empty((0, 1)))
    return read_npz(run.calibration_file, Calibration, f"Write it again: fastood eval {run.folder}")


def _warn_of_training_images(detector: Detector, files: list[Path]) -> None:
    """Only where the run can tell, and by some of the images."""
    some = files[:: -(-len(files) // CHECKED_IMAGES)]
    with suppress(InputError):
        if (is_seen := trained_on(detector, some)).any():
            note(f"Warning: {some[is_seen.argmax()]} was trained on. Such images set too strict thresholds.")


def _examples_with(run: Run, images: Survey, detector: Detector) -> Examples:
    """A scan then takes these images for the usual ones. Their classes are the detector's guesses."""
    rows = at_most(MOST_JUDGED, np.arange(len(images.files)))
    judged = images.cohort[rows]
    names, labels = [images.name(row) for row in rows], [images.answers[row]["class"] for row in rows]
    pictures = [images.picture(row) for row in rows]
    if not run.examples_file.exists():
        return Examples(judged, judged.features[:0], names, labels, pictures)
    return run.examples().judged_anew(judged, names, labels, pictures)


def _completed(calibration: Calibration, old: Thresholds) -> Calibration:
    """Where the scores were not kept, the one score that gives the old threshold again stands in for them."""
    if not len(calibration.known):
        calibration = replace(calibration, known=np.array([[old.upper]]))
    if old.domain is not None:
        return calibration
    if not len(calibration.unrelated) and old.lower is not None:
        calibration = replace(calibration, unrelated=np.array([[math.nextafter(old.lower, -math.inf)]]))
    return calibration
