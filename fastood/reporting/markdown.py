"""Tables and notes as Markdown."""

import re
from collections.abc import Iterable

from fastood.reporting.table import Best, Block, Table
from fastood.system.terminal import printable


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, list):
        return "\n".join(f"- {_text(line)}" for line in block)
    return _table(block) if isinstance(block, Table) else _text(block)


def _table(table: Table) -> str:
    rule = ["---" if at < table.labels else "---:" for at in range(len(table.header))]
    rows = [list(map(_cell, row)) for part in [[table.header], *table.sections] for row in part]
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:])]
    note = ["", _text(table.note)] if table.note else []
    return "\n".join([f"### {_text(table.title)}", "", *lines, *note])


def _cell(text: str) -> str:
    return f"**{_text(text)}**" if isinstance(text, Best) else _text(text)


def _text(text: str) -> str:
    """An underscore within a word and the brackets of a closing interval are safe, and stay readable."""
    text = printable(text)
    if interval := re.search(r"\[[-+\d., ]+\]\Z", text):
        return _text(text[: interval.start()]) + interval[0]
    text = re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
