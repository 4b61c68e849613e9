"""A finished run put to work on new images. Only the command line imports this folder."""
