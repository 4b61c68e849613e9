"""The headline on a GPU, most important first. scripts/gpu-check.sh starts this in a copy of the checkout.

The stages run in this order. Each saves its result in summary.md, and a failure does not stop the next.

first          `accelerate launch` of cifar10-fast/record, which also builds the loader's kernels.
record         That recipe and airbench, for three seeds. Their table is accuracy.md.
kernel, step   The input kernel; the step beside the plain script and the cached batch.
streaming      The streamed loader, and ResNet-50 at 448 px.
tests          The tests that are marked `cuda`.

These run only if --stages names them. fast_study, paper and study resume each time.

compiled       The record with runtime.compile.
detect         cifar10-fast/detect, for three seeds.
fast_study     `fastood reproduce cifar10-fast`, with five seeds.
paper          cifar10/erm against cifar10/intra_mixup, for three seeds: about 12 minutes. figures/ gets the
               files for benchmarks/figures.
ternary_mixoe  That method with the same ResNet-18, for 5 epochs.
study          `fastood reproduce cifar10`.
"""

import argparse
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from time import monotonic

import torch

from benchmarks.accuracy import table
from benchmarks.claims import keep
from benchmarks.gpu_kit import KIT, unpack
from benchmarks.stages import Stage, run_stages
from fastood.cli.exits import short_errors
from fastood.runs.folder import Run
from fastood.system.files import write_bytes

DATA, RUNS = Path("data").absolute(), Path("runs").absolute()
STAGES = ("first", "record", "kernel", "step", "streaming", "tests")
ONLY_IF_NAMED = ("compiled", "detect", "fast_study", "paper", "ternary_mixoe", "study")
ABSENT_SETS = "data.ood={svhn: null, places365: null, textures: null, lsun: null}"
# TinyImageNet supplies the outliers, so it is no fair test.
TERNARY = "method.name=ternary_mixoe", "data.outliers=tinyimagenet/test.beton", "data.ood.tinyimagenet=null"
TEST_FILES = "tests/kernels", "tests/data", "tests/training"
REHEARSAL_IMAGES = 200


def training(name: str, seconds: float, recipe: str, *overrides: str) -> Stage:
    launch = sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--num_processes=1"
    places = f"data.root={DATA}", f"output={RUNS / name}", ABSENT_SETS
    shutil.rmtree(RUNS / name, ignore_errors=True)  # A finished run would be left alone, and time nothing.
    command = *launch, "fastood/train.py", recipe, *places, *overrides
    return Stage(name, command, seconds, partial(_training_finding, Run(RUNS / name)))


def _training_finding(run: Run, printed: str) -> str:
    lines = re.findall(r"^Epoch .*", printed, re.MULTILINE)[-1:]
    if run.model_file.exists():
        record = run.record()
        runtime = record["runtime"]
        ways = [runtime["precision"], *(key for key in ("compile", "cuda_graphs") if runtime[key])]
        lines += [
            f"trained in {record['training_seconds']} s with {', '.join(ways)}",
            *runtime["fallbacks"],
        ]
    if run.finished:
        lines.append(f"test accuracy {run.metrics()['accuracy']:.3f}")
    return "; ".join(lines)


def all_stages(gpu: bool, output: Path, benchmark_options: list[str], minutes: float) -> list[Stage]:
    def benchmark(name: str, seconds: float, *selection: str) -> Stage:
        images = f"--cifar={DATA}/cifar10/train.beton", f"--photos={KIT}/1/photos"
        size = ["--rounds=5"] if gpu else ["--small", "--rounds=1"]
        command = sys.executable, "-m", "benchmarks", f"--output={output}", *images, *size, *selection
        return Stage(name, [*command, *benchmark_options], seconds, lambda _: "in results.md")

    def accuracy(name: str, seconds: float, *contestants: str) -> Stage:
        command = sys.executable, "-m", "benchmarks.accuracy", DATA, *short, f"--output={RUNS / 'accuracy'}"
        options = f"--seeds={'0,1,2' if gpu else '0'}", "--only", *contestants
        return Stage(name, [*command, *options], seconds, partial(_accuracy_finding, output))

    def study(name: str, seconds: float, *arguments: str) -> Stage:
        places = f"data.root={DATA}", f"output={RUNS / name}", f"--minutes={0.8 * minutes}"
        command = sys.executable, "-m", "fastood", "reproduce", *arguments, *places, *short
        return Stage(name, command, seconds)

    # Named as in the study, so that `reproduce` can go on from these runs.
    sweep: tuple[str, ...] = (
        "sweep",
        "cifar10/erm",
        "cifar10/intra_mixup",
        f"--seeds={'0,1,2' if gpu else '0,1'}",
        ABSENT_SETS,
    )
    sweep += f"data.root={DATA}", f"output={RUNS / 'study'}", f"--minutes={0.8 * minutes}"
    tests = ("-m", "cuda") if gpu else ("-k", "cuda or triton or simulated")
    short = [] if gpu else ["optim.epochs=1"]
    return [
        training("first", 50, "cifar10-fast/record", *short),  # It also builds the loader's kernels.
        accuracy("record", 240, "record", "airbench"),
        benchmark("kernel", 60, "--only=kernel"),
        benchmark("step", 120, "--only=training", "--match=intra_mixup"),
        benchmark("streaming", 120, "--only", "loader", "training", "--match=streamed"),
        Stage("tests", [sys.executable, "-m", "pytest", *tests, *TEST_FILES], 200, _last_line),
        training("compiled", 150, "cifar10-fast/record", "runtime.compile=true", *short),
        accuracy("detect", 150, "detect"),
        study("fast_study", 220, "cifar10-fast", f"--seeds={'0,1,2,3,4' if gpu else '0,1'}"),
        Stage(
            "paper", [sys.executable, "-m", "fastood", *sweep, *short], 720, partial(_kept_finding, output)
        ),
        training("ternary_mixoe", 100, "cifar10/intra_mixup", *TERNARY, f"optim.epochs={5 if gpu else 1}"),
        study("study", 1800, "cifar10"),
    ]


def _accuracy_finding(output: Path, printed: str) -> str:
    """The runs themselves are too large to bring back from a host."""
    for file in (RUNS / "accuracy").glob("*/seed-*.json"):
        write_bytes(output / file.relative_to(RUNS), file.read_bytes())
    write_bytes(output / "accuracy.md", table(RUNS / "accuracy").encode())
    return "in accuracy.md"


def _kept_finding(output: Path, printed: str) -> str:
    """The figures of the runs that are finished, in the form that the repository keeps."""
    finished = len(list((RUNS / "study").glob("*/*/metrics.json")))
    if finished:
        keep("cifar10", RUNS / "study", output / "figures")
    return f"{finished} runs in figures/"


def _last_line(printed: str) -> str:
    return printed.strip().rpartition("\n")[2]


def main() -> None:
    began, gpu = monotonic(), torch.cuda.is_available()
    parser = argparse.ArgumentParser(
        "scripts/gpu-check.sh [OUTPUT]",
        epilog=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("output", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--stages", nargs="+", choices=[*STAGES, *ONLY_IF_NAMED], default=STAGES)
    parser.add_argument("--minutes", type=float, default=9.3 if gpu else 30, help="for all the stages")
    options, benchmark_options = parser.parse_known_args()
    with short_errors():
        unpack(KIT, DATA, None if gpu else REHEARSAL_IMAGES)
    device = torch.cuda.get_device_name() if gpu else "A rehearsal on a CPU, whose figures mean nothing"
    heading = f"{device}; torch {torch.__version__}."
    shutil.rmtree(RUNS / "accuracy", ignore_errors=True)  # Its figures may be of other code.
    stages = all_stages(gpu, options.output, benchmark_options, options.minutes)
    chosen = [stage for stage in stages if stage.name in options.stages]
    passed = run_stages(chosen, began + 60 * options.minutes, heading, options.output)
    print(f"The results and the log are in {options.output}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
