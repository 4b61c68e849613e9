"""What a new evaluation keeps of a run's thresholds: all that `fastood calibrate` has set."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fastood.data.splits import Splits
from fastood.evaluation.evaluator import Evaluation
from fastood.metrics.calibration import Calibration
from fastood.metrics.thresholds import GATE_KEYS, Thresholds
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.scores.registry import needs_bank, parts_of
from fastood.system.errors import InputError

# What `calibrate` records when it is given images, and the key whose images those replace.
OWN_IMAGES = {"other_known_images": "data.val", "other_unrelated_images": "detector.calibration"}


@dataclass(frozen=True)
class Kept:
    metadata: dict[str, Any] = field(default_factory=dict)  # For detector.json.
    calibration: Calibration | None = None
    thresholds: Thresholds | None = None

    def laid_over(self, fresh: Calibration) -> Calibration:
        """The scores of the images that `calibrate` was given take the place of the run's own."""
        if self.calibration is None:
            return fresh
        if self.metadata.get("other_known_images") and len(self.calibration.known):
            fresh = replace(self.calibration, unrelated=fresh.unrelated)
        if self.metadata.get("other_unrelated_images") and len(self.calibration.unrelated):
            fresh = replace(fresh, unrelated=self.calibration.unrelated)
        return fresh


def calibrated_overrides(run: Run) -> Iterator[str]:
    """The keys that give a calibrated run's gates again, whatever its recipe has."""
    saved, asked = last_detector(run)
    if not saved.get("calibrated"):
        return
    keys = {f"detector.{key}": saved[key] for key in GATE_KEYS}
    keys |= {f"detector.{key}": asked[key] for key in ("accept", "reject")}
    for name, settings in _gate_settings(saved).items():
        keys |= {f"eval.{key}": value for key, value in settings.items()}
        keys |= {f"eval.grid.{key}": [value] for key, value in saved.get("tuned", {}).get(name, {}).items()}
    yield from (f"{key}={json.dumps(value)}" for key, value in keys.items())


def kept_thresholds(run: Run, recipe: Recipe, splits: Splits, evaluation: Evaluation) -> Kept:
    """Refuses gates with other scores than those that the calibration's images got."""
    saved, asked = last_detector(run)
    if not (saved.get("calibrated") or saved.get("fixed")):
        return Kept()
    gates = dict(zip(GATE_KEYS, evaluation.gates, strict=True))
    now = gates | {"eval": recipe.eval.model_dump(mode="json"), "tuned": evaluation.scorer.state.tuned}
    is_same = gates.items() <= saved.items() and _gate_settings(now) == _gate_settings(saved)
    metadata = {key: saved[key] for key in ("calibrated", *OWN_IMAGES) if key in saved}
    calibration = run.calibration() if metadata else None
    if calibration and not len(calibration.unrelated):
        metadata["other_unrelated_images"] = False
    then, files = run.record()["data"], splits.files.by_key
    other_files = [
        key
        for key in OWN_IMAGES.values()
        if then.get(key) != (files[key].fingerprint if key in files else None)
    ]
    if any(metadata.get(flag) and (key in other_files or not is_same) for flag, key in OWN_IMAGES.items()):
        cause = f"name other images as {other_files[0]}" if is_same else "change a gate's score"
        raise InputError(
            f"The thresholds of {run.folder} come from the images that `fastood calibrate` was given, and "
            f"these settings {cause}. To give those thresholds up, pass --fresh-thresholds to `fastood eval`."
        )
    if not is_same:
        return Kept(metadata)
    wanted = recipe.detector.model_dump(mode="json", include={"accept", "reject"})
    has_lost_scores = metadata.get("other_known_images") and not run.calibration_file.exists()
    is_fixed = saved.get("fixed") or has_lost_scores
    if is_fixed and saved["upper"] is not None and not other_files and wanted.items() <= asked.items():
        return Kept(metadata | {"fixed": True}, calibration, Thresholds.saved(saved))
    return Kept(metadata, calibration)


def last_detector(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """What detector.json holds, and the `detector` keys behind it. An evaluation also repairs those files."""
    try:
        saved = run.detector()
    except InputError:
        return {}, {}
    try:
        return saved, dict(run.metrics()["settings"]["detector"])
    except (InputError, KeyError, TypeError, ValueError):
        return saved, run.recipe().detector.model_dump(mode="json")


def _gate_settings(metadata: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each score in a gate, the `eval` keys that it reads."""
    found = {}
    for name, score in parts_of([metadata["score"], metadata["domain_score"]]).items():
        defaults = {key: default for key, (_, default) in score.settings.items()}
        defaults["mirror"] = False
        defaults |= {"whole_bank": False} if needs_bank([name]) else {}
        values = metadata["eval"] | metadata.get("tuned", {}).get(name, {})
        found[name] = {key: values.get(key, default) for key, default in defaults.items()}
    return found
