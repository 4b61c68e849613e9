"""`python -m benchmarks`: every benchmark, on the GPU if there is one."""

import argparse
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.contest import hold
from benchmarks.inputs import Inputs
from benchmarks.publish import draw_chart, markdown, update_docs
from fastood.cli.exits import short_errors
from fastood.system.environment import environment
from fastood.system.files import write_bytes, write_json
from fastood.system.host import best_device, own_cores

GROUPS = ("kernel", "loader", "photographs", "augmentations", "evaluation", "openood", "training")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--cifar", type=Path, help="CIFAR-10's training images, in class folders or a beton; else generated"
    )
    parser.add_argument("--photos", type=Path, help="any folder of photographs; else generated")
    parser.add_argument(
        "--openood", type=Path, help="a miniature of OpenOOD's data/ and results/; else generated"
    )
    parser.add_argument("--only", choices=GROUPS, nargs="+", default=GROUPS)
    parser.add_argument("--match", default="", help="only the rows whose titles hold this text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--small", action="store_true", help="tiny sizes: checks the benchmarks, measures nothing"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("runs/benchmarks"), help="for the JSON, table and chart"
    )
    parser.add_argument("--docs", action="store_true", help="also rewrite the results in docs/performance.md")
    options = parser.parse_args(arguments)
    if options.docs and options.small:
        parser.error("--docs takes a real run, without --small")

    device = best_device()
    with short_errors(), tempfile.TemporaryDirectory() as scratch:
        on_gpu = device.type == "cuda"
        inputs = Inputs(Path(scratch), options.cifar, options.photos, on_gpu, options.small, options.openood)
        results: dict[str, Any] = {
            **environment(device, 1),
            "device": device.type,
            "cores": own_cores(),
            "small": options.small,
            "rounds": options.rounds,
            "images": inputs.describe(),
        }
        results |= {"contests": _last_contests(options.output, results), "not_measured": []}
        contests = (
            each for group in options.only for each in import_module(f"benchmarks.{group}").contests(inputs)
        )
        for contest in contests:
            if options.match in contest.title:
                results["contests"] = [each for each in results["contests"] if each["title"] != contest.title]
                try:
                    results["contests"].append(
                        hold(contest, options.rounds, 0 if options.small else contest.seconds)
                    )
                except (EOFError, ConnectionError):  # A contestant has printed its traceback and ended.
                    results["not_measured"].append(contest.title)
                _save(results, options.output)  # So that a run that is cut short keeps what it has.
    print(markdown(results, targets=True))
    if results["not_measured"]:
        sys.exit(1)
    draw_chart(results, options.output / "results.png")
    if options.docs:
        update_docs(results)


def _last_contests(folder: Path, setting: dict[str, Any]) -> list[dict[str, Any]]:
    """The results of the last run in the same setting, so that a run can redo just a part."""
    path = folder / "results.json"
    last = json.loads(path.read_text()) if path.exists() else {}
    return last["contests"] if all(last.get(key) == value for key, value in setting.items()) else []


def _save(results: dict[str, Any], folder: Path) -> None:
    write_json(folder / "results.json", results)
    write_bytes(folder / "results.md", markdown(results, targets=True).encode())


if __name__ == "__main__":
    main(sys.argv[1:])
