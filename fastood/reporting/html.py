"""Filling in the pages' templates. Whatever goes in stays text."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from fastood import __version__
from fastood.metrics.thresholds import VERDICT_WORDS
from fastood.reporting.table import Best
from fastood.system.terminal import printable

TEMPLATES = Path(__file__).with_name("templates")


def render(template: str | Path, **content: Any) -> str:
    """`template` is the name of one of those here, or a file that may include them."""
    file = TEMPLATES / template
    environment = Environment(
        loader=FileSystemLoader([file.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else _lines(value),
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals["verdict_words"] = VERDICT_WORDS
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    return environment.get_template(file.name).render(version=__version__, **content)


def _lines(value: object) -> str:
    return "\n".join(map(printable, str(value).split("\n")))
