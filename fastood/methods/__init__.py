"""Training methods: a file for each family, and their registry."""

# Importing a family registers it. Reports list the methods in this order.
from fastood.methods import mixup  # isort: skip
from fastood.methods import outliers, norms  # isort: skip

__all__ = ["mixup", "norms", "outliers"]
