"""The files of an experiment's tables, which must all be of the same checkpoints."""

import json
from pathlib import Path

from fastood.system.files import FORMAT, write_json
from fastood.system.terminal import note

PROTOCOLS = ("ood", "fsood")


def set_old_tables_aside(output: Path, digests: list[str]) -> None:
    """`digests` are of the weights that the next tables will be of."""
    stamp, now = output / "tables.json", {"format": FORMAT, "weights": digests}
    names = [f"{protocol}{suffix}" for protocol in PROTOCOLS for suffix in ("", ".tex", ".html")]
    old = [output / name for name in names if (output / name).exists()]
    if old and _weights_of(stamp) != digests:
        aside = next(
            each for number in range(1, 10**6) if not (each := output / f"earlier-{number}").exists()
        )
        aside.mkdir()
        for each in old:
            each.rename(aside / each.name)
        note(f"The tables of the earlier checkpoints are now in {aside}.")
    write_json(stamp, now)


def _weights_of(stamp: Path) -> list[str] | None:
    try:
        return json.loads(stamp.read_bytes())["weights"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
