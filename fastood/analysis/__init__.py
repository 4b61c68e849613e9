"""Finished runs, grouped and compared: their intervals, and the figures that the papers publish."""
