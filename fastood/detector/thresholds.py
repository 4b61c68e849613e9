"""The thresholds that turn scores into a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastood.scores.cuts import cut_below, gate_count, share_count

KNOWN, SEMANTIC_OOD, TRUE_OOD, OOD = "known", "semantic_ood", "true_ood", "ood"
FindingKind = Literal["no_validation", "no_outliers", "thresholds_cross", "weak_domain_gate", "equal_gates"]
# Of the known images that may be refused, the most that the domain gate takes.
DOMAIN_SHARE = 0.2


@dataclass(frozen=True)
class Finding:
    """Why some verdict cannot be had. Runs store these, and `reporting/` words them."""

    kind: FindingKind
    share: float | None = None  # Of the unrelated images, those that were stopped.


@dataclass(frozen=True)
class Thresholds:
    """An image is known from `upper` up, and otherwise Semantic OOD. But it is True OOD if its domain score
    is below `domain` or, in a detector of one score, if that is below `lower`.
    """

    upper: float | None = None
    lower: float | None = None
    advice: str | None = None  # The findings in words, as a run stores them. An early run has only these.
    domain: float | None = None
    findings: tuple[Finding, ...] = ()

    @classmethod
    def saved(cls, facts: Mapping[str, Any]) -> "Thresholds":
        findings = tuple(Finding(each["kind"], each.get("share")) for each in facts.get("findings", ()))
        return cls(facts.get("upper"), facts.get("lower"), facts.get("advice"), facts.get("domain"), findings)

    @classmethod
    def fit(cls, known: np.ndarray, outliers: np.ndarray, accept: float, reject: float) -> "Thresholds":
        """From one score of validation images and of outliers that were never trained on."""
        if not len(known):
            return cls(findings=(Finding("no_validation"),))
        upper = float(np.sort(known)[-share_count(accept, len(known))])
        if not len(outliers):
            return cls(upper, findings=(Finding("no_outliers"),))
        lower = math.nextafter(float(np.sort(outliers)[share_count(reject, len(outliers)) - 1]), math.inf)
        if lower >= upper:
            return cls(upper, findings=(Finding("thresholds_cross", float(np.mean(outliers < upper))),))
        return cls(upper, lower)

    @classmethod
    def fit_gates(
        cls, known: np.ndarray, known_domain: np.ndarray, unrelated_domain: np.ndarray, accept: float
    ) -> "Thresholds":
        """The two gates together accept `accept` of fresh known images, on average."""
        if not len(known):
            return cls(findings=(Finding("no_validation"),))
        domain = cut_below(known_domain, gate_count(1 - DOMAIN_SHARE * (1 - accept), len(known)))
        if len(unrelated_domain):
            # Midway: a threshold that fits these unrelated images closely would miss other kinds.
            domain = min(domain, float(np.median(known_domain) + np.median(unrelated_domain)) / 2)
        inside = known[known_domain >= domain]
        upper = cut_below(inside, min(gate_count(accept, len(known)), len(inside)))
        if len(unrelated_domain) and (caught := float(np.mean(unrelated_domain < domain))) < 0.5:
            return cls(upper, domain=domain, findings=(Finding("weak_domain_gate", caught),))
        if upper <= domain and np.array_equal(known, known_domain):
            return cls(upper, domain=domain, findings=(Finding("equal_gates"),))
        return cls(upper, domain=domain)

    @property
    def choices(self) -> tuple[str, ...]:
        if self.upper is None:
            return ()
        return (KNOWN, OOD) if self.lower is None and self.domain is None else (KNOWN, SEMANTIC_OOD, TRUE_OOD)

    def verdict_numbers(self, scores: Any, domain_scores: Any) -> Any:
        """Positions in `choices`. For arrays and tensors alike, so that an exported graph has this rule."""
        cut, judged = (self.lower, scores) if self.domain is None else (self.domain, domain_scores)
        novel = (scores < self.upper) * 1
        return novel if cut is None else novel + (judged < cut) * (2 - novel)

    def verdicts(self, scores: np.ndarray, domain_scores: np.ndarray | None = None) -> list[str | None]:
        if self.upper is None:
            return [None] * len(scores)
        return np.array(self.choices)[self.verdict_numbers(scores, domain_scores)].tolist()
