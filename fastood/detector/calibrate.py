"""New thresholds for a finished run, from its folder and perhaps some new images."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastood.analysis.results import Result
from fastood.detector.predictor import Predictor
from fastood.detector.seen_images import fresh_files
from fastood.detector.sources import image_files
from fastood.detector.survey import Survey, survey
from fastood.evaluation.results import threshold_metadata, verdict_counts
from fastood.metrics.calibration import Calibration
from fastood.metrics.thresholds import GATE_KEYS, Thresholds
from fastood.reporting.page import write_run_page
from fastood.runs import migrate
from fastood.runs.examples import MOST_JUDGED, MOST_OTHERS, Examples, at_most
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
        metrics = run.metrics()
        settings = metrics["settings"]["detector"] | ({"accept": accept} if accept else {})
        calibration = run.calibration()
        examples = None
        detector = loaded() if known or unrelated else None
        if detector and known:
            images = _fresh_images(detector, known, skip_bad, are_known=True)
            judged = images.image_features
            calibration = Calibration(judged.scores, calibration.unrelated, judged.originals())
            examples = _examples_with(run, images, detector)
        if detector and unrelated:
            images = _fresh_images(detector, unrelated, skip_bad)
            calibration = replace(calibration, unrelated=images.image_features.scores)
        if not len(calibration.known) and (accept or saved["upper"] is None):
            raise InputError(
                f"{folder} keeps no scores of validation images. Give known images that were not trained on: "
                "--known FOLDER"
            )
        completed = migrate.with_stand_ins(calibration, Thresholds.saved(saved), run.calibration_file)
        thresholds = completed.thresholds(settings["accept"], settings["reject"])
        metadata: dict[str, Any] = {"calibrated": True}
        metadata["other_unrelated_images"] = bool(unrelated or saved.get("other_unrelated_images"))
        if known:  # The forecast was made for images that were taken as the first ones were.
            metadata |= {"forecast": None, "other_known_images": True}
        tested = np.column_stack([result.column(saved[key]) for key in GATE_KEYS])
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
    return survey(detector, folder, skip_bad, fresh_files(detector, image_files(folder), folder, are_known))


def _examples_with(run: Run, images: Survey, detector: Predictor) -> Examples:
    """A scan then takes these images for the usual ones. Their classes are the detector's guesses."""
    rows = at_most(MOST_JUDGED, np.arange(len(images.files)))
    judged = images.image_features[rows]
    names, labels = [images.name(row) for row in rows], [images.answers[row]["class"] for row in rows]
    pictures = [images.picture(row) for row in rows]
    if not run.examples_file.exists():
        return Examples(judged, judged.features[:0], names, labels, pictures)
    old, kept = run.examples(), slice(MOST_OTHERS)  # The present ones are kept to be shown.
    names += old.names[kept]
    labels += old.labels[kept]
    return Examples(judged, old.features[kept], names, labels, pictures + old.pictures[kept])
