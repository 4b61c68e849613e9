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
from fastood.detector.scanning.unrelated import are_unrelated, is_too_many
from fastood.detector.survey import Survey, survey
from fastood.metrics.thresholds import KNOWN, TRUE_OOD, VERDICT_WORDS
from fastood.runs.examples import Examples
from fastood.runs.folder import Run
from fastood.runs.image_features import ImageFeatures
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
        check_output(output, folder, examples.names)
    images = survey(detector, folder, skip_bad)
    known, fresh = examples.judged, images.image_features
    verdicts = np.array([each["verdict"] for each in images.answers])
    is_all_unrelated = are_unrelated(known, fresh, verdicts == TRUE_OOD)
    moved = [] if is_all_unrelated else shifts(known, fresh)
    # After a shift, all the images would be one group.
    groups = [] if moved else _kinds(known, fresh, verdicts == TRUE_OOD)
    is_odd = verdicts != KNOWN
    for group in groups:
        is_odd[group.rows] = False
    order = np.argsort(fresh.scores[:, 0], kind="stable")
    oddities = order[is_odd[order]]
    usual = run.detector().get("acceptance")
    most_stopped = 1 - (usual["low"] if usual else run.metrics()["settings"]["detector"]["accept"])
    found: dict[str, Any] = {
        "format": SCAN_FORMAT,
        "finding": "shift" if moved else "new_kind" if groups else _without_groups(verdicts, most_stopped),
        "shift": moved,
        "images": len(images.files),
        "verdicts": {each: int(np.sum(verdicts == each)) for each in detector.thresholds.choices},
        "usually_stopped": usual and [1 - usual["high"], 1 - usual["low"]],
        "groups": [_group(images, group) for group in groups],
        "oddities": [str(images.files[row]) for row in oddities],
        "skipped": {str(file): fault for file, fault in images.skipped.items()},
    }
    found["summary"] = headline(found)
    if output:
        if moved:
            shown = [order[np.linspace(0, len(order) - 1, min(GROUP_SHOWN, len(order))).astype(int)]]
        else:
            shown = [each.rows[:GROUP_SHOWN] for each in groups]
        alone = oddities[: 0 if moved else ODDITIES_SHOWN, None]
        page = render_scan(
            found,
            str(folder),
            [_suspects(images, examples, rows, NEAREST_SHOWN) for rows in shown],
            [_suspects(images, examples, rows, NEAREST_TO_ONE) for rows in alone],
        )
        write_scan(output, found, page)
    return found


def _kinds(known: ImageFeatures, fresh: ImageFeatures, is_true_ood: np.ndarray) -> list[Group]:
    """A group of unrelated images is no kind. It also draws the search to itself, so that is made again."""
    rows = np.arange(len(fresh))
    while len(rows):
        groups = [each._replace(rows=rows[each.rows]) for each in new_kinds(known, fresh[rows])]
        unrelated = [
            each.rows for each in groups if are_unrelated(known, fresh[each.rows], is_true_ood[each.rows])
        ]
        if not unrelated:
            return groups
        rows = np.setdiff1d(rows, np.concatenate([each[is_true_ood[each]] for each in unrelated]))
    return []


def _without_groups(verdicts: np.ndarray, most_stopped: float) -> str:
    """The finding for a folder that has no new kind and no shift."""
    is_stopped, is_unrelated = verdicts != KNOWN, verdicts == TRUE_OOD
    if is_too_many(is_unrelated, most_stopped / 2) and is_unrelated.sum() > is_stopped.sum() / 2:
        return "unrelated"
    return "many_stopped" if is_too_many(is_stopped, most_stopped) else "nothing"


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
        [
            Shown(images.picture(row), VERDICT_WORDS[images.answers[row]["verdict"]], images.name(row))
            for row in rows
        ],
        [Shown(examples.pictures[at], examples.labels[at], examples.names[at]) for at in nearest[:count]],
    )
