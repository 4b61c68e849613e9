"""What was found when a detector's thresholds were set, as advice."""

import os
import shlex

from fastood.metrics.thresholds import FindingKind, Thresholds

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


def advice(thresholds: Thresholds, run: os.PathLike[str] | str) -> str:
    """The findings in words, with the commands for this run. Without findings it is empty."""
    folder = shlex.quote(str(run))
    return " ".join(SENTENCES[each.kind].format(run=folder, share=each.share) for each in thresholds.findings)
