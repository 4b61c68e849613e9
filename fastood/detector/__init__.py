"""Thresholds and verdicts, with no need of numba, ffcv or accelerate."""
