"""Training methods: a file for each family, and their registry."""

# Importing a family registers it. Reports list the methods in this order.
from fastood.methods import mixup  # isort: skip
from fastood.methods import outliers, norms  # isort: skip
from fastood.methods.base import CLEAN, Method, MixingMethod
from fastood.methods.registry import METHODS

__all__ = ["CLEAN", "METHODS", "Method", "MixingMethod", "mixup", "norms", "outliers"]
