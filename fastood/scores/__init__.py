"""OOD scores: a file for each family, and their registry. Higher always means more in-distribution."""

# Importing a family registers it.
from fastood.scores import logits, shaping, neighbours, distances, sums, kernel, adaptive, domain  # isort: skip

__all__ = ["adaptive", "distances", "domain", "kernel", "logits", "neighbours", "shaping", "sums"]
