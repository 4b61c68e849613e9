"""The files of an experiment's tables, which must all be of the same checkpoints."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

from fastood.system.files import FORMAT, write_json
from fastood.system.terminal import note

PROTOCOLS = ("ood", "fsood")


def set_old_tables_aside(output: Path, digests: list[str]) -> None:
    """`digests` are of the weights that the next tables will be of."""
    stamp = output / "tables.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads(stamp.read_bytes())["weights"] == digests:
            return
    names = [f"{protocol}{suffix}" for protocol in PROTOCOLS for suffix in ("", ".tex", ".html")]
    if old := [name for name in names if (output / name).exists()]:
        aside = next(each for number in count(1) if not (each := output / f"earlier-{number}").exists())
        aside.mkdir()
        for name in old:
            (output / name).rename(aside / name)
        note(f"The tables of the earlier checkpoints are now in {aside}.")
    write_json(stamp, {"format": FORMAT, "weights": digests})
