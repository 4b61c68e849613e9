"""The public address of the registered scores, by which a plug-in's score calls another."""

from fastood.scores.registry import SCORES

__all__ = ["SCORES"]
