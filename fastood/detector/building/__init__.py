"""`fastood build`: from a folder of photographs to a detector."""
