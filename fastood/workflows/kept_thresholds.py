"""What a new evaluation keeps of a run's thresholds: all that `fastood calibrate` has set."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fastood.data.splits import Splits
from fastood.detector.calibration import Calibration
from fastood.detector.thresholds import Thresholds
from fastood.evaluation.evaluator import Evaluation
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.scores.registry import needs_bank, parts_of
from fastood.system.errors import InputError

OWN_IMAGES = ("other_known_images", "other_unrelated_images")


@dataclass(frozen=True)
class Kept:
    facts: dict[str, Any] = field(default_factory=dict)  # For detector.json.
    calibration: Calibration | None = None
    thresholds: Thresholds | None = None

    def laid_over(self, fresh: Calibration) -> Calibration:
        """The scores of the images that `calibrate` was given take the place of the run's own."""
        if self.calibration is None:
            return fresh
        if self.facts.get("other_known_images"):
            fresh = replace(self.calibration, unrelated=fresh.unrelated)
        if self.facts.get("other_unrelated_images") and len(self.calibration.unrelated):
            fresh = replace(fresh, unrelated=self.calibration.unrelated)
        return fresh


def calibrated_overrides(run: Run) -> Iterator[str]:
    """The keys that give a calibrated run's gates again, whatever its recipe has."""
    saved, asked = _last_detector(run)
    if not saved.get("calibrated"):
        return
    keys = {f"detector.{key}": saved[key] for key in ("score", "domain_score")}
    keys |= {f"detector.{key}": asked[key] for key in ("accept", "reject")}
    for name, settings in _gate_settings(saved).items():
        keys |= {f"eval.{key}": value for key, value in settings.items()}
        keys |= {f"eval.grid.{key}": [value] for key, value in saved.get("tuned", {}).get(name, {}).items()}
    yield from (f"{key}={json.dumps(value)}" for key, value in keys.items())


def kept_thresholds(run: Run, recipe: Recipe, splits: Splits, evaluation: Evaluation) -> Kept:
    """Refuses gates with other scores than those that the calibration's images got."""
    saved, asked = _last_detector(run)
    if not (saved.get("calibrated") or saved.get("fixed")):
        return Kept()
    gates = {"score": evaluation.score, "domain_score": evaluation.domain_score}
    now = gates | {"eval": recipe.eval.model_dump(mode="json"), "tuned": evaluation.scorer.state.tuned}
    is_same = gates.items() <= saved.items() and _gate_settings(now) == _gate_settings(saved)
    facts = {key: saved[key] for key in ("calibrated", *OWN_IMAGES) if key in saved}
    calibration = run.calibration() if facts else None
    if not is_same:
        if calibration and (
            facts.get(OWN_IMAGES[0]) or (facts.get(OWN_IMAGES[1]) and len(calibration.unrelated))
        ):
            raise InputError(
                f"The thresholds of {run.folder} come from the images that `fastood calibrate` was given, "
                "and these settings change a gate's score. To give those thresholds up, pass "
                "--fresh-thresholds to `fastood eval`; then calibrate again."
            )
        return Kept({"calibrated": True, OWN_IMAGES[1]: False} if facts else {})
    wanted = recipe.detector.model_dump(mode="json", include={"accept", "reject"})
    then, files = run.record()["data"], splits.files.by_key
    has_same_images = all(
        then.get(key) == (files[key].fingerprint if key in files else None)
        for key in ("data.val", "detector.calibration")
    )
    if (
        saved.get("fixed")
        and saved["upper"] is not None
        and has_same_images
        and wanted.items() <= asked.items()
    ):
        return Kept(facts | {"fixed": True}, calibration, Thresholds.saved(saved))
    return Kept(facts, calibration)


def _last_detector(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """What detector.json holds, and the `detector` keys behind it. An evaluation also repairs those files."""
    try:
        saved = run.detector()
    except InputError:
        return {}, {}
    try:
        return saved, dict(run.metrics()["settings"]["detector"])
    except (InputError, KeyError, TypeError, ValueError):
        return saved, run.recipe().detector.model_dump(mode="json")


def _gate_settings(facts: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each score in a gate, the `eval` keys that it reads."""
    found = {}
    for name, score in parts_of([facts["score"], facts["domain_score"]]).items():
        defaults = {key: default for key, (_, default) in score.settings.items()}
        defaults |= {"whole_bank": False} if needs_bank([name]) else {}
        values = facts["eval"] | facts.get("tuned", {}).get(name, {})
        found[name] = {key: values.get(key, default) for key, default in defaults.items()}
    return found
