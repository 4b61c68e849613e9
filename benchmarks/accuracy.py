"""`python -m benchmarks.accuracy DATA`: the seconds that `cifar10-fast/erm` takes to its final accuracy.

The baselines would take up to a day, so their seconds are their images over their measured rates.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import fastood
from benchmarks.contest import Contest, hold
from benchmarks.training import ours, script
from fastood.cli.exits import short_errors
from fastood.data.splits import Splits
from fastood.runs.folder import Run
from fastood.system.host import own_cores

FAST, PAPER = "cifar10-fast/erm", "cifar10/erm"
ROUNDS, ROUND_SECONDS = 5, 4.0


def train(overrides: list[str]) -> float:
    """The seconds of the whole command, from Python's start to the run's page."""
    launch = sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--num_processes=1"
    began, program = perf_counter(), Path(fastood.__file__).with_name("train.py")
    if status := subprocess.run([*launch, program, FAST, *overrides], stdout=sys.stderr).returncode:
        sys.exit(status)
    return perf_counter() - began


def baseline_seconds(overrides: list[str]) -> dict[str, float]:
    fast, paper = (fastood.Recipe.from_yaml(name, [*overrides, "data.ood={}"]) for name in (FAST, PAPER))
    baselines = {
        "The same network in a plain script": (fast, partial(script, fast, tuned=False)),
        "The same network in a tuned script": (fast, partial(script, fast, tuned=True)),
        f"The paper's recipe, `{PAPER}`": (paper, partial(ours, paper, cached=False)),
    }
    contestants = {name: contestant for name, (_, contestant) in baselines.items()}
    rates = hold(Contest(FAST, partial(ours, fast, cached=False), contestants), ROUNDS, ROUND_SECONDS)
    by_rate = {"fastood, by its rate": _images(fast) / rates["rate"]["median"]}
    for name, (recipe, _) in baselines.items():
        by_rate[name] = _images(recipe) / rates["baselines"][name]["rate"]["median"]
    return by_rate


def _images(recipe: fastood.Recipe) -> int:
    return len(Splits(recipe.data, recipe.seed).train) * recipe.optim.epochs


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder of the betons that {FAST} reads")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for both recipes")
    parser.add_argument("--output", type=Path, help="keep the run in this new folder")
    options = parser.parse_intermixed_args(arguments)
    if options.output and options.output.exists():
        parser.error(f"{options.output} exists, and a run that is resumed or finished cannot be timed")
    with short_errors(), tempfile.TemporaryDirectory() as scratch:
        run = Run(options.output or Path(scratch, "run"))
        overrides = [f"data.root={options.data}", *options.overrides]
        whole = train([*overrides, f"output={run.folder}"])
        record, accuracy, others = run.record(), run.metrics()["accuracy"], baseline_seconds(overrides)
    seconds = record["training_seconds"]
    print(f"{record['hardware']['device']}, {own_cores()} cores; {record['runtime']}.")
    print(f"Test accuracy {accuracy:.2%}. The whole command, with its evaluation, took {whole:,.0f} s.\n")
    print("| Training | Seconds | Times as long |\n| --- | ---: | ---: |")
    for name, theirs in {f"fastood, `{FAST}`": seconds, **others}.items():
        print(f"| {name} | {theirs:,.0f} | {theirs / seconds:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
