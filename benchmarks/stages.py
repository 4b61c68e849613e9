"""Commands in turn, within a time limit: each result is saved when it comes, and none stops the next."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from fastood.system.files import write_bytes

GRACE_SECONDS = 5  # For a run to save after SIGTERM.


@dataclass(frozen=True)
class Stage:
    name: str
    command: Sequence[str | Path]
    seconds: float  # What it needs. Any spare time is shared out in proportion; a lack hits the last stages.
    finding: Callable[[str], str] = lambda _: ""  # From what the command has printed.


def run_stages(stages: Sequence[Stage], deadline: float, heading: str, output: Path) -> bool:
    """Writes summary.md and log.txt in `output`. `deadline` is by `monotonic`. Returns whether all passed."""
    lines = [heading, "", "| Stage | Outcome | Seconds | Finding |", "| --- | --- | ---: | --- |"]
    log, passed = output / "log.txt", True
    write_bytes(log, b"")
    for at, stage in enumerate(stages):
        began, printed_from = monotonic(), log.stat().st_size
        left, needed = deadline - began, sum(each.seconds for each in stages[at:])
        seconds = min(left, stage.seconds * max(1, left / needed))
        outcome = _run(stage, max(0, seconds - GRACE_SECONDS), log)
        finding = stage.finding(log.read_bytes()[printed_from:].decode(errors="replace"))
        lines.append(f"| {stage.name} | {outcome} | {monotonic() - began:.0f} | {finding} |")
        write_bytes(output / "summary.md", "\n".join([*lines, ""]).encode())
        print(lines[-1], flush=True)
        passed &= outcome == "passed"
    return passed


def _run(stage: Stage, seconds: float, log: Path) -> str:
    with log.open("a") as file:
        print(f"\n## {stage.name}", file=file, flush=True)
        # In a group of its own, so that a launcher's children end with it.
        process = subprocess.Popen(stage.command, stdout=file, stderr=subprocess.STDOUT, process_group=0)
    try:
        return f"failed with status {status}" if (status := process.wait(seconds)) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
