"""`fastood compare`: two detectors on one labelled folder."""

from pathlib import Path

import numpy as np

from fastood.converters.folder import folder_images
from fastood.detector.comparing.answers import Answers, TwoDetectors
from fastood.detector.comparing.page import print_comparison, render_comparison
from fastood.detector.predictor import Predictor
from fastood.detector.seen_images import fresh_files
from fastood.detector.survey import survey
from fastood.system.errors import InputError
from fastood.system.files import write_bytes
from fastood.system.names import canonical
from fastood.system.terminal import note


def compare(
    old: Path, new: Path, folder: Path, output: Path | None, skip_bad: bool, trust_code: bool
) -> None:
    images = folder_images(folder)
    if not images.paths:
        raise InputError(
            f"{folder} has no class folders. Put each image in a folder that is named as its class."
        )
    classes = {folder / each.name: canonical(images.paths[each.label][-1]) for each in images.samples}
    detectors = [Predictor.load(run, trust_code=trust_code) for run in (old, new)]
    fresh = list(classes)
    for detector in detectors:
        fresh = fresh_files(detector, fresh, folder)
    first = survey(detectors[0], folder, skip_bad, fresh)
    second = survey(detectors[1], folder, skip_bad, first.files)
    files, labels = second.files, np.array([classes[file] for file in second.files])
    sides = []
    for run, detector, each in zip((old, new), detectors, (first, second), strict=True):
        answers = dict(zip(each.files, each.answers, strict=True))
        sides.append(Answers.of(str(run), detector.classes, labels, [answers[file] for file in files]))
    both = TwoDetectors(list(map(second.name, range(len(files)))), labels, *sides)
    print_comparison(both)
    if output:
        write_bytes(output, render_comparison(both, second.picture).encode())
        note(f"See {output}.")
