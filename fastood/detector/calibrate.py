"""New thresholds for a finished run, from its folder and perhaps some new images."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastood.analysis.results import Result
from fastood.detector.predictor import Predictor
from fastood.detector.seen_images import fresh_files
from fastood.detector.survey import Survey, survey
from fastood.evaluation.results import threshold_metadata, verdict_counts
from fastood.images.finding import find_images
from fastood.metrics.calibration import Calibration
from fastood.metrics.gates import gate_columns, gates_of
from fastood.metrics.thresholds import Thresholds
from fastood.reporting.page import write_run_page
from fastood.runs import migrate
from fastood.runs.examples import MOST_JUDGED, Examples, at_most
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import FORMAT, write_json, write_npz


def calibrate(
    folder: Path,
    known: Path | None,
    unrelated: Path | None,
    accept: float | None,
    skip_bad: bool,
    loaded: Callable[[], Predictor],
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
        metrics, gates = run.metrics(), gates_of(saved["score"], saved["domain_score"])
        settings = metrics["settings"]["detector"] | ({"accept": accept} if accept else {})
        calibration = run.calibration()
        examples = None
        detector = loaded() if known or unrelated else None
        if detector and known:
            images = _fresh_images(detector, known, skip_bad, are_known=True)
            calibration = Calibration(
                images.image_features.scores, calibration.unrelated, images.image_features.originals()
            )
            examples = _examples_with(run, images, detector)
        if detector and unrelated:
            calibration = replace(
                calibration, unrelated=_fresh_images(detector, unrelated, skip_bad).image_features.scores
            )
        if not len(calibration.known) and (accept or saved["upper"] is None):
            raise InputError(
                f"{folder} keeps no scores of validation images. Give known images that were not trained on: "
                "--known FOLDER"
            )
        completed = calibration
        if not (run.calibration_file.exists() and len(calibration.known)):
            completed = migrate.with_stand_ins(calibration, Thresholds.saved(saved))
        thresholds = completed.thresholds(settings["accept"], settings["reject"])
        metadata: dict[str, Any] = {"calibrated": True}
        metadata["other_unrelated_images"] = bool(unrelated or saved.get("other_unrelated_images"))
        if known:  # The forecast was made for images that were taken as the first ones were.
            metadata |= {"forecast": None, "other_known_images": True}
        tested = gate_columns({gate.score: result.column(gate.score) for gate in gates}, gates)
        confusion = verdict_counts(thresholds, tested, result.members, result.is_judged)
        metadata |= threshold_metadata(thresholds, calibration, confusion, saved | metadata, result.is_judged)
        metrics["confusion"] = confusion
        for each in (saved, metrics["detector"]):
            each.pop("fixed", None)
        metrics["detector"] |= metadata
        metrics["settings"]["detector"] = settings
        with run.replacing_results() as replacement:
            write_npz(replacement.calibration_file, asdict(calibration))
            if examples:
                examples.save(replacement.examples_file)
            write_json(replacement.detector_file, saved | metadata | {"format": FORMAT})
            write_json(replacement.metrics_file, metrics)
        write_run_page(folder)
    return metrics


def _fresh_images(detector: Predictor, folder: Path, skip_bad: bool, are_known: bool = False) -> Survey:
    files = [folder] if folder.is_file() else [folder / name for name in find_images(folder)]
    return survey(detector, folder, skip_bad, fresh_files(detector, files, folder, are_known))


def _examples_with(run: Run, images: Survey, detector: Predictor) -> Examples:
    """A scan then takes these images for the usual ones. Their classes are the detector's guesses."""
    rows = at_most(MOST_JUDGED, np.arange(len(images.files)))
    judged = images.image_features[rows]
    names, labels = [images.name(row) for row in rows], [images.answers[row]["class"] for row in rows]
    pictures = [images.picture(row) for row in rows]
    if not run.examples_file.exists():
        return Examples(judged, judged.features[:0], names, labels, pictures)
    return run.examples().judged_anew(judged, names, labels, pictures)
