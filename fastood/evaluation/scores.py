"""The table of scores under its first name, for scripts that fill it by hand. Use `register_score`."""

from fastood.scores.registry import SCORES

__all__ = ["SCORES"]
