"""From a network to a run's results: features, scores, thresholds and their files."""
