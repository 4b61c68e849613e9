"""Finding, opening and resizing image files."""
