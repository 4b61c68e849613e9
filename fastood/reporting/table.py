"""A table of plain text, which each format then escapes in its own way, and how every figure is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from fastood.analysis.intervals import Figure, Interval
from fastood.analysis.published import Published
from fastood.system.terminal import printable

MISSING = "-"


class Best(str):
    """A cell to set in bold."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    sections: list[list[list[str]]]
    labels: int = 1  # How many columns are text, before the figures.
    note: str = ""  # The rest of the caption.
    key: str = ""  # Names it in a LaTeX label.
    panels: bool = False  # The first column names each section, and may become a line above it.

    def without(self, column: int) -> Self:
        return replace(
            self,
            header=self.header[:column] + self.header[column + 1 :],
            sections=[[row[:column] + row[column + 1 :] for row in part] for part in self.sections],
            labels=self.labels - 1 if column < self.labels else self.labels,
        )


# What a report is made of: a table, a paragraph, or a list.
Block = Table | str | list[str]


def section(name: str, rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """`rows` after a column that has `name` in its first line."""
    return [["" if at else name, *row] for at, row in enumerate(rows)]


def csv_text(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def percent(fraction: float | None, sign: str = "") -> str:
    return MISSING if fraction is None else f"{100 * fraction:{sign}.2f}"


def spread_text(figure: Figure | Published | None, scale: float = 100, digits: int = 2) -> str:
    """By default, a fraction is written in percent."""
    if figure is None:
        return MISSING
    spread = "" if figure.spread is None else f" ± {scale * figure.spread:.{digits}f}"
    return f"{scale * figure.mean:.{digits}f}{spread}"


def population_text(values: Sequence[float]) -> str:
    """The variance divides by the number of values, as in OpenOOD and the intra-class paper's averages."""
    return spread_text(Figure(tuple(values), population=True))


def range_text(interval: Interval, sign: str = "") -> str:
    return f"[{percent(interval.low, sign)}, {percent(interval.high, sign)}]"


def share(count: int, total: int) -> str:
    """Never rounded to all or to none."""
    part = count / total
    return f"{min(max(part, 0.001), 0.999) if 0 < count < total else part:.1%}"


def rounded_share(fraction: float) -> str:
    """In whole percent, but never 0% or 100% unless it is so."""
    text = f"{fraction:.0%}"
    return text if fraction in (0, 1) else {"0%": "under 1%", "100%": "over 99%"}.get(text, text)
