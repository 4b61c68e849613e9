"""`python -m benchmarks.accuracy DATA`: the time that CIFAR-10's accuracy takes, in fastood and in airbench.

Each run is a process of its own, and they take turns. The same command goes on after a stop.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from time import perf_counter

import numpy as np

import fastood
from fastood.cli.exits import short_errors
from fastood.metrics.ood import ID, detection_metrics
from fastood.runs.folder import Run
from fastood.studies.plan import parse_seeds
from fastood.system.files import write_json

TITLES = {
    "record": "`cifar10-fast/record`",
    "airbench": "airbench",
    "airbench-lent": "airbench with fastood's kernels",
    "detect": "`cifar10-fast/detect`",
}
COLUMNS = {
    "accuracy": "Accuracy",
    "seconds": "Training, s",
    "command_seconds": "The command, s",
    "cifar100": "AUROC, CIFAR-100",
    "tinyimagenet": "AUROC, TinyImageNet",
}
CHOSEN_ON = 1000  # Of TinyImageNet's images. The settings were chosen on them, so they are not tested on.
Figures = dict[str, float]


def timed(*arguments: str | Path) -> tuple[str, Figures]:
    """What a Python program prints, and its seconds from start to end."""
    began = perf_counter()
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout, {"command_seconds": perf_counter() - began}


def airbench(data: Path, seed: int, lent: bool) -> Figures:
    files = data / "cifar10/train.beton", data / "cifar10/test.beton"
    printed, figures = timed("-m", "benchmarks.airbench", *files, f"--seed={seed}", *["--lent"] * lent)
    return figures | json.loads(printed)


def ours(name: str, data: Path, seed: int, run: Run, overrides: Sequence[str]) -> Figures:
    if run.started:  # It was stopped, and a run that is resumed cannot be timed.
        shutil.rmtree(run.folder)
    program = Path(fastood.__file__).with_name("train.py")
    places = f"data.root={data}", f"output={run.folder}", f"seed={seed}"
    _, figures = timed(program, f"cifar10-fast/{name}", *places, *overrides)
    figures |= {"seconds": run.record()["training_seconds"], "accuracy": run.metrics()["accuracy"]}
    return figures | near_aurocs(run)


def near_aurocs(run: Run) -> Figures:
    """Of the score that gives the run's verdicts."""
    with np.load(run.margins_file) as margins, np.load(run.scores_file) as table:
        scores, sets = margins[run.detector()["score"]], table["set"]
    novel = {name: scores[sets == name] for name in ("cifar100", "tinyimagenet")}
    order = np.random.default_rng(0).permutation(len(novel["tinyimagenet"]))
    novel["tinyimagenet"] = novel["tinyimagenet"][order[min(CHOSEN_ON, len(order) // 10) :]]
    return {name: detection_metrics(scores[sets == ID], each)["auroc"] for name, each in novel.items()}


def table(output: Path) -> str:
    """Each cell has the mean of the seeds, and their range."""
    lines = ["| | Seeds | " + " | ".join(COLUMNS.values()) + " |", "| --- |" + " ---: |" * (len(COLUMNS) + 1)]
    for name, title in TITLES.items():
        runs = [json.loads(file.read_text()) for file in sorted(output.glob(f"{name}/seed-*.json"))]
        if runs:
            cells = [_cell(key, [run[key] for run in runs if key in run]) for key in COLUMNS]
            lines.append(f"| {title} | {len(runs)} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def _cell(key: str, values: list[float]) -> str:
    def shown(value: float) -> str:
        if key.endswith("seconds"):
            return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
        return f"{100 * value:.2f}"

    if len(values) < 2:
        return "".join(map(shown, values))
    return f"{shown(mean(values))} ({shown(min(values))} to {shown(max(values))})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the betons that cifar10-fast reads")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for fastood's recipes")
    parser.add_argument("--output", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--only", nargs="+", choices=TITLES, default=["record", "airbench", "detect"])
    options = parser.parse_intermixed_args()
    with short_errors():
        for seed in parse_seeds(options.seeds):
            for name in options.only:
                if (file := options.output / name / f"seed-{seed}.json").exists():
                    continue
                if name.startswith("airbench"):
                    figures = airbench(options.data, seed, lent=name != "airbench")
                else:
                    figures = ours(name, options.data, seed, Run(file.with_suffix("")), options.overrides)
                write_json(file, figures)
    print(table(options.output))


if __name__ == "__main__":
    main()
