"""Runs grouped and compared."""
