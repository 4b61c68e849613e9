"""The terminal: results go to standard output, notes and progress to standard error."""

import sys

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)


def console(stderr: bool = False) -> Console:
    """A console that reads no markup in users' names, and is silent on every rank of a job but the first."""
    # Not by RANK, which a cluster also sets for programs that join no job. Without torch there is no job.
    job = sys.modules.get("torch.distributed")
    quiet = job is not None and job.is_initialized() and job.get_rank() > 0
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, quiet=quiet)


def printable(text: object) -> str:
    """`text` with control characters and undecodable bytes spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def note(message: str) -> None:
    console(stderr=True).print(printable(message), soft_wrap=True)


def progress_bar(transient: bool = False) -> Progress:
    """Tasks may set a `status` field, which is shown after the bar."""
    screen = console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=screen,
        transient=transient,
        disable=transient and not screen.is_terminal,
        refresh_per_second=2,
    )
