"""The thresholds that turn an image's two scores into a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

KNOWN, SEMANTIC_OOD, TRUE_OOD = VERDICTS = "known", "semantic_ood", "true_ood"
VERDICT_WORDS = {KNOWN: "known", SEMANTIC_OOD: "a new kind", TRUE_OOD: "unrelated"}  # For people.
# The gates, as a recipe, an answer and an exported graph name them. A run's `gates` are their two scores.
GATE_KEYS = "score", "domain_score"
FindingKind = Literal["no_validation", "weak_domain_gate", "equal_gates"]
# Of the known images that may be refused, the most that the domain gate takes.
DOMAIN_SHARE = 0.2
MARGIN = 0.1  # The share of the gap between two scores that a threshold keeps from each.


def gate_columns(table: Mapping[str, np.ndarray], gates: Sequence[str]) -> np.ndarray:
    """[images, gates], from scores by their names."""
    return np.column_stack([table[name] for name in gates])


def threshold_for(scores: np.ndarray, share: float, weights: np.ndarray | None = None) -> float:
    """The value that `share` of fresh scores will fall below, on average.

    A fresh score is as likely to lie in any of the n + 1 gaps, so that value has the rank `share * (n + 1)`.
    It stays inside its gap, so that no rounding can flip the verdict on one of these images.
    """
    order = np.argsort(scores, kind="stable")
    scores = scores[order]
    weights = np.ones(len(scores)) if weights is None else weights[order] / weights.mean()
    # Without weights these are 1 to n. With them, each score stands in the middle of its own share.
    ranks = np.cumsum(weights) - weights / 2 + 0.5
    point = np.interp(round(share * (len(scores) + 1), 9), ranks, scores)
    lowest_passing = scores[scores >= point].min(initial=scores[-1])
    below, above = scores[scores < lowest_passing], scores[scores > lowest_passing]
    if not len(below):
        return float(lowest_passing - (above[0] - lowest_passing) / 2 if len(above) else lowest_passing)
    margin = MARGIN * (lowest_passing - below[-1])
    return float(np.clip(point, below[-1] + margin, lowest_passing - margin))


@dataclass(frozen=True)
class Finding:
    """Why some verdict cannot be had. Runs store these, and `reporting/` words them."""

    kind: FindingKind
    share: float | None = None  # Of the unrelated images, those that were stopped.


@dataclass(frozen=True)
class Thresholds:
    """An image is True OOD if its domain score is below `domain`. Otherwise it is known if its score
    reaches `upper`, and Semantic OOD if not. A run without known images to set them on has neither.
    """

    upper: float | None = None
    domain: float | None = None
    findings: tuple[Finding, ...] = ()

    @classmethod
    def saved(cls, metadata: Mapping[str, Any]) -> "Thresholds":
        findings = tuple(Finding(each["kind"], each.get("share")) for each in metadata.get("findings", ()))
        return cls(metadata.get("upper"), metadata.get("domain"), findings)

    @classmethod
    def fit(
        cls,
        known: np.ndarray,
        known_domain: np.ndarray,
        unrelated: np.ndarray,
        accept: float,
        reject: float,
        weights: np.ndarray | None = None,
    ) -> "Thresholds":
        """The two gates together accept `accept` of fresh known images, on average.

        `unrelated` has the domain scores of unrelated images, if any. `weights` are of the known ones.
        """
        if not len(known):
            return cls(findings=(Finding("no_validation"),))
        has_one_score = np.array_equal(known, known_domain)
        domain = threshold_for(known_domain, DOMAIN_SHARE * (1 - accept), weights)
        if len(unrelated):
            # Midway: a threshold that fits these unrelated images closely would miss other kinds.
            domain = min(domain, float(np.median(known_domain) + np.median(unrelated)) / 2)
        # An image that the domain gate has stopped is lost, whatever its score.
        upper = threshold_for(np.where(known_domain >= domain, known, known.min()), 1 - accept, weights)
        if len(unrelated) and has_one_score:
            # Anywhere below the upper threshold it costs no known image, so it lies as in the paper.
            last = float(np.sort(unrelated)[max(1, math.ceil(round(reject * len(unrelated), 9))) - 1])
            domain = min(math.nextafter(last, math.inf), upper)
        # A single score is a stand-in, and no image that the user could be told about.
        if len(unrelated) > 1 and (caught := float(np.mean(unrelated < domain))) < 0.5:
            return cls(upper, domain, (Finding("weak_domain_gate", caught),))
        if has_one_score and upper <= domain:
            return cls(upper, domain, (Finding("equal_gates"),))
        return cls(upper, domain)

    @property
    def choices(self) -> tuple[str, ...]:
        return () if self.upper is None else VERDICTS

    def verdict_numbers(self, scores: Any, domain_scores: Any) -> Any:
        """Positions in `choices`. For arrays and tensors alike, so that an exported graph has this rule."""
        is_novel, is_unrelated = (scores < self.upper) * 1, (domain_scores < self.domain) * 1
        return 2 * is_unrelated + (1 - is_unrelated) * is_novel

    def verdicts(self, scores: np.ndarray, domain_scores: np.ndarray) -> list[str | None]:
        if self.upper is None:
            return [None] * len(scores)
        return np.array(VERDICTS)[self.verdict_numbers(scores, domain_scores)].tolist()
