"""What was found when a detector's thresholds were set, as advice."""

import os
import shlex

from fastood.detector.thresholds import FindingKind, Thresholds

RUN = "RUN"  # In stored advice, the run's folder, which may move.
SECOND_GATE = "For three, add a second gate: fastood eval {run} detector.domain_score=knn"
SENTENCES: dict[FindingKind, str] = {
    "no_validation": (
        "There are no validation images, so no thresholds and no verdicts. To get them, set "
        "data.val_fraction above 0, or give known images that were not trained on: "
        "fastood calibrate {run} --known FOLDER"
    ),
    "no_outliers": "Verdicts are known or ood, since detector.calibration is not set. " + SECOND_GATE,
    "thresholds_cross": (
        "The thresholds cross: only {share:.0%} of the outliers score below the upper one, so verdicts are "
        "known or ood. " + SECOND_GATE
    ),
    "weak_domain_gate": (
        "The domain gate stops only {share:.0%} of the unrelated images that set it, so few images will be "
        "true_ood. Give others (fastood calibrate {run} --unrelated FOLDER), or try another "
        "detector.domain_score."
    ),
    "equal_gates": (
        "Both gates have one score and one threshold, so no image will be semantic_ood. "
        "Choose another: fastood eval {run} detector.score=energy_knn"
    ),
}


def advice(thresholds: Thresholds, run: os.PathLike[str] | str = RUN) -> str | None:
    """A run that has no findings, or some of a later release, has its advice stored in words."""
    folder, findings = shlex.quote(str(run)), thresholds.findings
    if findings and all(each.kind in SENTENCES for each in findings):
        return " ".join(SENTENCES[each.kind].format(run=folder, share=each.share) for each in findings)
    return thresholds.advice and thresholds.advice.replace(RUN, folder)
