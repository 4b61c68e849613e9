"""The scores behind a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gate:
    key: str  # `score` or `domain_score`: its name in a recipe, an answer and an exported graph.
    score: str


def gates_of(score: str, domain_score: str) -> list[Gate]:
    """In the order in which `Thresholds` takes their values."""
    return [Gate("score", score), Gate("domain_score", domain_score)]


def gate_columns(table: Mapping[str, np.ndarray], gates: Sequence[Gate]) -> np.ndarray:
    """[images, gates], from scores by their names."""
    return np.column_stack([table[gate.score] for gate in gates])
