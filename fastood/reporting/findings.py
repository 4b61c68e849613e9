"""What was found when a detector's thresholds were set, as advice."""

import os
import shlex

from fastood.detector.thresholds import FindingKind, Thresholds

RUN = "RUN"  # In stored advice, the run's folder, which may move.
SENTENCES: dict[FindingKind, str] = {
    "no_validation": (
        "No known images could set thresholds, so there are no verdicts. Give some that were not trained on: "
        "fastood calibrate {run} --known FOLDER"
    ),
    "weak_domain_gate": (
        "The domain gate stops only {share:.0%} of the unrelated images that set it, so few images will be "
        "true_ood. Give others (fastood calibrate {run} --unrelated FOLDER), or try another "
        "detector.domain_score."
    ),
    "equal_gates": (
        "Both gates have one score and one threshold, so no image will be semantic_ood. "
        "For three verdicts: fastood eval {run} detector.domain_score=domain_knn"
    ),
}


def advice(thresholds: Thresholds, run: os.PathLike[str] | str = RUN) -> str | None:
    """A run that has no findings, or some of a later release, has its advice stored in words."""
    folder, findings = shlex.quote(str(run)), thresholds.findings
    if findings and all(each.kind in SENTENCES for each in findings):
        return " ".join(SENTENCES[each.kind].format(run=folder, share=each.share) for each in findings)
    return thresholds.advice and thresholds.advice.replace(RUN, folder)
