"""`fastood compare`: two detectors on one labelled folder."""
