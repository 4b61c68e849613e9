"""Tables and notes in the terminal."""

from collections.abc import Iterable

import rich.box
import rich.table

from fastood.reporting.table import Block, Table
from fastood.system.terminal import console, printable


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        print_block(block)


def print_block(block: Block) -> None:
    if isinstance(block, Table):
        _print_table(block)
        return
    for line in ("", *block) if isinstance(block, list) else ("", block):
        console().print(printable(line), soft_wrap=True)


def _print_table(table: Table) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    for at, name in enumerate(table.header):
        grid.add_column(printable(name), justify="left" if at < table.labels else "right", overflow="fold")
    for section in table.sections:
        for row in section:
            grid.add_row(*map(printable, row))
        grid.add_section()
    screen = console()
    if not screen.is_terminal:
        screen.width = 10_000  # A file or a pipe has no edge to fold at.
    if table.title:
        screen.print(f"\n{printable(table.title)}", style="bold", soft_wrap=True)
    screen.print(grid)
    if table.note:
        screen.print(printable(table.note), soft_wrap=True)
