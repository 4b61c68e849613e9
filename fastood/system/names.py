"""Names of classes and files."""

import unicodedata


def canonical(name: str) -> str:
    """The form in which names are compared: macOS and Linux spell the same accent differently."""
    return unicodedata.normalize("NFC", name).strip() or name
