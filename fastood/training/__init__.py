"""The step, the loop, checkpoints and trackers."""
