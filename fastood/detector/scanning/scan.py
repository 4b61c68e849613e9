"""`fastood scan`: what is new in a folder."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fastood.detector.predictor import Predictor
from fastood.detector.scanning.folder import check_output, write_scan
from fastood.detector.scanning.new_kinds import Group, new_kinds
from fastood.detector.scanning.page import Shown, Suspects, headline, render_scan
from fastood.detector.scanning.shift import shifts
from fastood.detector.survey import Survey, survey
from fastood.metrics.thresholds import KNOWN
from fastood.runs.examples import Examples
from fastood.runs.folder import Run
from fastood.system.errors import InputError

SCAN_FORMAT = 1
LEAST_KNOWN = 10
GROUP_SHOWN, NEAREST_SHOWN = 20, 12
ODDITIES_SHOWN, NEAREST_TO_ONE = 12, 2


def scan(detector: Predictor, folder: Path, output: Path | None, skip_bad: bool) -> dict[str, Any]:
    run = Run(detector.folder)
    examples = run.examples()
    if len(examples.judged) < LEAST_KNOWN or detector.thresholds.upper is None:
        raise InputError(
            f"A scan needs {LEAST_KNOWN} or more known images to compare with, and thresholds. Give some "
            f"that were not trained on: fastood calibrate {run.folder} --known FOLDER"
        )
    if output:
        check_output(output, folder)
    images = survey(detector, folder, skip_bad)
    moved = shifts(examples.judged, images.image_features)
    groups = (
        [] if moved else new_kinds(examples.judged, images.image_features)
    )  # After a shift, all would be one.
    is_odd = np.array([each["verdict"] != KNOWN for each in images.answers])
    for group in groups:
        is_odd[group.rows] = False
    order = np.argsort(images.image_features.scores[:, 0], kind="stable")
    oddities = order[is_odd[order]]
    verdicts, usual = Counter(each["verdict"] for each in images.answers), run.detector().get("acceptance")
    found: dict[str, Any] = {
        "format": SCAN_FORMAT,
        "finding": "shift" if moved else "new_kind" if groups else "nothing",
        "shift": moved,
        "images": len(images.files),
        "verdicts": {each: verdicts[each] for each in detector.thresholds.choices},
        "usually_stopped": usual and [1 - usual["high"], 1 - usual["low"]],
        "groups": [_group(images, group) for group in groups],
        "oddities": [str(images.files[row]) for row in oddities],
    }
    found["summary"] = headline(found)
    if output:
        typical = order[np.linspace(0, len(order) - 1, min(GROUP_SHOWN, len(order))).astype(int)]
        shown = [each.rows for each in groups] or ([typical] if moved else [])
        page = render_scan(
            found,
            str(folder),
            [_suspects(images, examples, rows[:GROUP_SHOWN], NEAREST_SHOWN) for rows in shown],
            []
            if moved
            else [
                _suspects(images, examples, row, NEAREST_TO_ONE) for row in oddities[:ODDITIES_SHOWN, None]
            ],
        )
        write_scan(output, found, page)
    return found


def _group(images: Survey, group: Group) -> dict[str, Any]:
    answers = [images.answers[row] for row in group.rows]
    return {
        "images": [str(images.files[row]) for row in group.rows],
        "chance": group.p_value,
        "stopped": sum(each["verdict"] != KNOWN for each in answers),
        "taken_for": dict(Counter(each["class"] for each in answers).most_common()),
    }


def _suspects(images: Survey, examples: Examples, rows: np.ndarray, count: int) -> Suspects:
    """Beside them, each one's nearest known image, then each one's second nearest, and so on."""
    nearest = list(
        dict.fromkeys(examples.nearest(images.image_features.features[rows], count).T.ravel().tolist())
    )
    return Suspects(
        [Shown(images.picture(row), images.answers[row]["verdict"], images.name(row)) for row in rows],
        [Shown(examples.pictures[at], examples.labels[at], examples.names[at]) for at in nearest[:count]],
    )
