"""What the report of one run opens with: its shares of right verdicts, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastood.detector.thresholds import KNOWN, OOD, SEMANTIC_OOD, TRUE_OOD
from fastood.evaluation.metrics import ID
from fastood.reporting.verdict_tables import expectations, right_verdict
from fastood.studies.outcomes import Outcomes

IMAGES = {ID: "known images", SEMANTIC_OOD: "images of new kinds", TRUE_OOD: "unrelated images"}
FATES = {
    KNOWN: "passed as known",
    SEMANTIC_OOD: "called a new kind",
    TRUE_OOD: "called unrelated",
    OOD: "rejected",
}


@dataclass(frozen=True)
class Lead:
    headline: str
    counts: list[str]
    note: str
    expectations: list[str]
    advice: str | None


def share(count: int, total: int) -> str:
    """Never rounded to all or to none."""
    part = count / total
    return f"{min(max(part, 0.001), 0.999) if 0 < count < total else part:.1%}"


def run_lead(outcomes: Outcomes) -> Lead:
    result, total = outcomes.result, len(outcomes.known)
    right = total - len(outcomes.misclassified)
    classes = f"{right:,} of {total:,} known images ({share(right, total)}) got the right class."
    if not outcomes.choices:
        headline = f"No verdicts, as the run has no thresholds. It has an accuracy of {share(right, total)}."
        return Lead(headline, [classes], "", list(expectations(result.metrics)), result.advice)
    tested = {
        kind: outcomes.verdict_counts(result.members[kind]) for kind in IMAGES if kind in result.members
    }
    *others, last = (
        f"{share(counts[right_verdict(kind, counts)], sum(counts.values()))} of {IMAGES[kind]}"
        for kind, counts in tested.items()
    )
    headline = f"The verdict is right for {', '.join(others)}{' and ' if others else ''}{last}."
    if SEMANTIC_OOD not in tested:
        headline += " No held-out class was tested." if others else " Nothing new was tested."
    lines = [*(_fates(kind, counts) for kind, counts in tested.items()), classes]
    return Lead(headline, lines, _note(outcomes), list(expectations(result.metrics)), result.advice)


def _note(outcomes: Outcomes) -> str:
    """Ties the plain words to the names that the tables and `fastood predict` use."""
    result, sentences = outcomes.result, []
    if result.levels:
        sentences.append("The new kinds are the held-out classes.")
    if result.true_sets:
        pooled = len(result.members[TRUE_OOD]) < sum(result.counts[name] for name in result.true_sets)
        some = ", the same number from each set" if pooled else ""
        sentences.append(f"The unrelated images are from data.ood{some}.")
    if OOD in outcomes.choices:
        return " ".join([*sentences, f"The verdict on a rejected image is {OOD}."])
    return " ".join([*sentences, f"The verdict {SEMANTIC_OOD} means a new kind, and {TRUE_OOD} unrelated."])


def _fates(kind: str, counts: Mapping[str, int]) -> str:
    right, total = right_verdict(kind, counts), sum(counts.values())
    sentence = f"{counts[right]:,} of {total:,} {IMAGES[kind]} ({share(counts[right], total)}) "
    sentence += f"{_fate(right, counts[right])}."
    wrong = [f"{count:,} {_fate(each, count)}" for each, count in counts.items() if count and each != right]
    return f"{sentence} Of the rest, {' and '.join(wrong)}." if wrong else sentence


def _fate(verdict: str, count: int) -> str:
    return FATES[verdict] if verdict == KNOWN else f"{'was' if count == 1 else 'were'} {FATES[verdict]}"
