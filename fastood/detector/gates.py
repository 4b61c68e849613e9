"""The scores behind a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gate:
    key: str  # `score` or `domain_score`: its name in a recipe, an answer and an exported graph.
    score: str


def gates_of(score: str, domain_score: str | None) -> list[Gate]:
    """In the order in which `Thresholds` takes their values."""
    gates = [Gate("score", score)]
    if domain_score:
        gates.append(Gate("domain_score", domain_score))
    return gates


def gate_columns(table: Mapping[str, np.ndarray], gates: Sequence[Gate]) -> np.ndarray:
    """[images, gates], from scores by their names."""
    return np.column_stack([table[gate.score] for gate in gates])
