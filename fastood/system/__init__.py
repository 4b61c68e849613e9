"""Errors, atomic files, the terminal, the host and the ranks."""
