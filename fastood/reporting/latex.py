"""Tables and notes as LaTeX, for a manuscript to include."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fastood.reporting.table import Best, Table
from fastood.system.terminal import printable

PREAMBLE = r"% Needs \usepackage{booktabs,graphicx} and \usepackage[T1]{fontenc}."
SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    **{'"': r"\textquotedbl{}", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
    # A row that began with [ or * would be read as an argument of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}
# All but the Latin letters and the punctuation that pdfLaTeX knows.
UNKNOWN = re.compile("[^ -ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž\u2013\u2014\u2018\u2019“”…]")
PAGE_ROWS = 44  # A float cannot break across pages.
NARROW_COLUMNS = 6  # With more, a table spans both columns of a page that has two.
WAITING_FLOATS = 16  # LaTeX fails when more than 18 wait for a place, in its older releases.


def latex(blocks: Iterable[Table | str], name: str) -> str:
    """Labels begin with `name`, so that the tables of several files can share a manuscript."""
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-") or "fastood"
    parts, floats, uses = [PREAMBLE], 0, Counter[str]()
    for block in blocks:
        if isinstance(block, str):
            parts.append(_text(block).replace("/", r"/\allowbreak{}"))  # A path may be longer than a line.
            continue
        for table in _pages(block):
            if floats and floats % WAITING_FLOATS == 0:
                parts.append(r"\clearpage")
            floats += 1
            uses[table.key] += 1
            number = f"-{uses[table.key]}" if uses[table.key] > 1 else ""
            parts.append(_table(table, f"tab:{prefix}:{table.key}{number}" if table.key else None))
    return "\n\n".join(parts) + "\n"


def _pages(table: Table) -> Iterator[Table]:
    """Cut between sections, where it would be too long for a page."""
    pages: list[list[list[list[str]]]] = [[]]
    for section in table.sections:
        if pages[-1] and sum(len(each) + 1 for each in (*pages[-1], section)) > PAGE_ROWS:
            pages.append([])
        pages[-1].append(section)
    yield replace(table, sections=pages[0])
    for sections in pages[1:]:
        yield replace(table, title=f"{table.title}, continued", sections=sections, note="", key="")


def _table(table: Table, label: str | None) -> str:
    first = int(table.panels)
    columns = "l" * (table.labels - first) + "r" * (len(table.header) - table.labels)

    def line(row: list[str]) -> str:
        cells = [_text(cell) if at < table.labels else _figure(cell) for at, cell in enumerate(row)]
        return " & ".join(cells[first:]) + r" \\"

    body = []
    for section in table.sections:
        body.append(r"\midrule")
        if table.panels:
            body.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\emph{{{_text(section[0][0])}}}}} \\")
        body += map(line, section)
    caption = _text(f"{table.title}. {table.note}" if table.note else table.title)
    kind = "table*" if len(columns) > NARROW_COLUMNS else "table"
    return "\n".join(
        [
            rf"\begin{{{kind}}}[htbp]",
            rf"\caption{{{caption}}}",
            *([rf"\label{{{label}}}"] if label else []),
            r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # Shrinks, and never grows.
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            r"\toprule",
            " & ".join(map(_text, table.header[first:])) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{kind}}}",
        ]
    )


def _figure(cell: str) -> str:
    """A small deviation leaves room for more columns."""
    mean, _, spread = cell.partition(" ± ")
    text = rf"\textbf{{{_text(mean)}}}" if isinstance(cell, Best) else _text(mean)
    return rf"{text}{{\tiny$\pm${_text(spread)}}}" if spread else text


def _text(text: str) -> str:
    escaped = "".join(SIGNS.get(char) or _letter(char) for char in printable(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Two of these would join into one sign.


def _letter(char: str) -> str:
    """pdfLaTeX would stop at a letter that it does not know, so it alone gets the letter's number."""
    return rf"\ifdefined\Umathcode {char}\else(U+{ord(char):04X})\fi{{}}" if UNKNOWN.match(char) else char
