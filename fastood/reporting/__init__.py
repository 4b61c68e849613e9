"""Figures rendered for the terminal, a page or a file."""
