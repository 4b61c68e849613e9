"""The beton file format."""
