"""What follows from scores alone: AUROC and its relatives, and the thresholds behind a verdict."""
