"""What the report of one run opens with: how well it works, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastood.analysis.judged_images import JudgedImages
from fastood.metrics.ood import ID
from fastood.metrics.thresholds import KNOWN, SEMANTIC_OOD, TRUE_OOD
from fastood.reporting.expectations import copies_left_out, expectations, headline
from fastood.reporting.findings import advice
from fastood.reporting.summary import NEAR_SETS, right_verdict
from fastood.reporting.table import share

IMAGES = {
    ID: "known test images",
    SEMANTIC_OOD: "images of new kinds",
    TRUE_OOD: "images from other data sets",
}
FATES = {
    KNOWN: "passed as known",
    SEMANTIC_OOD: "called a new kind",
    TRUE_OOD: "called unrelated",
}


@dataclass(frozen=True)
class Lead:
    headline: str
    counts: list[str]
    note: str
    expectations: list[str]
    advice: str | None


def run_lead(judged: JudgedImages) -> Lead:
    result, total = judged.result, len(judged.known)
    right = total - len(judged.misclassified)
    classes = f"{right:,} of {total:,} known test images ({share(right, total)}) got the right class."
    # The advice's commands name this run, and work from any folder.
    remedy = advice(result.metrics.detector.thresholds, result.run.folder.absolute())
    expected = list(expectations(result.metrics))
    if not judged.choices:
        return Lead(headline(result.metrics), [classes], "", expected, remedy)
    lines = [] if len(result.metrics.classes) == 1 else [classes]
    for kind in IMAGES:
        if kind in result.members:
            lines.append(_fates(kind, judged.verdict_counts(result.members[kind])))
    lines += copies_left_out(result.metrics)
    return Lead(headline(result.metrics), lines, _note(judged), expected, remedy)


def _note(judged: JudgedImages) -> str:
    """Ties the plain words to the names that the tables and `fastood predict` use."""
    result, sentences = judged.result, []
    if result.metrics.levels:
        sentences.append("The new kinds are the held-out classes.")
    if result.metrics.ood_sets:
        pooled = len(result.members[TRUE_OOD]) < sum(result.counts[name] for name in result.metrics.ood_sets)
        some = ", with the same number of images from each" if pooled else ""
        sentences.append(f"The other data sets are those of data.ood{some}.")
    sentences.append(f"In tables and answers, {SEMANTIC_OOD} is a new kind, and {TRUE_OOD} is unrelated.")
    if result.metrics.ood_sets:
        sentences.append(NEAR_SETS)
    return " ".join(sentences)


def _fates(kind: str, counts: Mapping[str, int]) -> str:
    right, total = right_verdict(kind), sum(counts.values())
    sentence = f"{counts[right]:,} of {total:,} {IMAGES[kind]} ({share(counts[right], total)}) "
    sentence += f"{_fate(right, counts[right])}."
    wrong = [f"{count:,} {_fate(each, count)}" for each, count in counts.items() if count and each != right]
    return f"{sentence} Of the rest, {' and '.join(wrong)}." if wrong else sentence


def _fate(verdict: str, count: int) -> str:
    return FATES[verdict] if verdict == KNOWN else f"{'was' if count == 1 else 'were'} {FATES[verdict]}"
