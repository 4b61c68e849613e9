"""The thresholds that turn an image's two scores into a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastood.scores.cuts import cut_below, gate_count, share_count

KNOWN, SEMANTIC_OOD, TRUE_OOD = VERDICTS = "known", "semantic_ood", "true_ood"
FindingKind = Literal["no_validation", "weak_domain_gate", "equal_gates"]
# Of the known images that may be refused, the most that the domain gate takes.
DOMAIN_SHARE = 0.2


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
        cls, known: np.ndarray, known_domain: np.ndarray, unrelated: np.ndarray, accept: float, reject: float
    ) -> "Thresholds":
        """The two gates together accept `accept` of fresh known images, on average.

        `unrelated` has the domain scores of unrelated images, if there are any.
        """
        if not len(known):
            return cls(findings=(Finding("no_validation"),))
        has_one_score = np.array_equal(known, known_domain)
        domain = cut_below(known_domain, gate_count(1 - DOMAIN_SHARE * (1 - accept), len(known)))
        if len(unrelated):
            # Midway: a threshold that fits these unrelated images closely would miss other kinds.
            domain = min(domain, float(np.median(known_domain) + np.median(unrelated)) / 2)
        inside = known[known_domain >= domain]
        upper = cut_below(inside, min(gate_count(accept, len(known)), len(inside)))
        if len(unrelated) and has_one_score:
            # Anywhere below the upper threshold it costs no known image, so it lies as in the paper.
            last = float(np.sort(unrelated)[share_count(reject, len(unrelated)) - 1])
            domain = min(math.nextafter(last, math.inf), upper)
        if len(unrelated) and (caught := float(np.mean(unrelated < domain))) < 0.5:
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
