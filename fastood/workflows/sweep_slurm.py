"""`fastood sweep --slurm`: the runs that are missing, as one job array. submitit writes and submits it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastood.runs.folder import Run
from fastood.system.errors import InputError, TrainingError, counted
from fastood.system.files import FORMAT, read_versioned, write_json
from fastood.system.linux import own_process
from fastood.system.terminal import console, note, printable
from fastood.workflows.fit import check_same_run
from fastood.workflows.sweep import FAILED, Sweeper
from fastood.workflows.sweep_state import Training

MINUTES = 60
MOST_TIMEOUTS = 20
PREEMPTION_SECONDS = 3  # Slurm sends SIGTERM first, and only the signal after it tells this from `scancel`.
TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
SUBMITIT_NAMES = {"timeout_min": "time", "name": "job_name"}
OURS = re.compile("array|output|error|signal|nodes|n?tasks(_per_.*)?")


def submit_missing(trainings: Sequence[Training], settings: Sequence[str], most_at_once: int | None) -> None:
    """Prints each run's state. It does not wait for the jobs."""
    executor = _executor(_log_folder(trainings), _parameters(settings, most_at_once))
    queue = _queue()  # Before the folders are read, so that a job that ends meanwhile is not taken for dead.
    for training in trainings:
        for recipe in training.recipes():
            check_same_run(recipe)
    states = {folder: _state(Run(folder), queue) for each in trainings for folder in each.folders}
    missing = [each for each in trainings if any(states[at][0] in ("new", "failed") for at in each.folders)]
    for folder, (state, detail) in states.items():
        console().print(printable(f"{state:<9}{folder}  {detail}".rstrip()), soft_wrap=True)
    note(
        ", ".join(f"{count:,} {state}" for state, count in Counter(s for s, _ in states.values()).items())
        + "."
    )
    if not missing:
        return note("Nothing was submitted.")
    for training, job in zip(missing, _submit(executor, missing), strict=True):
        for run in map(Run, training.folders):
            write_json(run.job_file, {"format": FORMAT, "job": job.job_id, "log": str(job.paths.stdout)})
    note(f"Submitted {counted(len(missing), 'job')}, with logs in {executor.folder}. Run this again to look.")


class Job:
    """What a node runs."""

    def __call__(self, training: Training) -> None:
        requeue, asked = signal.getsignal(signal.SIGUSR2), []  # submitit's, which would not wait for a save.
        assert callable(requeue)

        def stop(number: int, _: object) -> None:
            asked.append(number)
            signal.raise_signal(signal.SIGTERM)

        def leave(number: int, _: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            sys.exit(128 + number)

        signal.signal(signal.SIGTERM, leave)  # Training puts it off until it has saved.
        signal.signal(signal.SIGUSR2, stop)
        if cores := os.environ.get("SLURM_CPUS_ON_NODE"):  # Not every cluster binds a job to its cores.
            os.environ.setdefault("LOKY_MAX_CPU_COUNT", cores)
        try:
            with own_process():
                failed = Sweeper().run(training).failed
        except SystemExit:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(0 if asked else PREEMPTION_SECONDS)
            if asked:
                requeue(signal.SIGUSR2, None)
            raise
        if failed:
            sys.exit(1)

    def checkpoint(self, training: Training) -> Any:
        """submitit queues this again. The run's own folder says where it resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, training)


def _parameters(settings: Sequence[str], most_at_once: int | None) -> dict[str, Any]:
    """submitit's own keywords; any other key is an option of sbatch."""
    flags: dict[str, Any] = {}
    for setting in settings:
        key, equals, value = (part.strip() for part in setting.partition("="))
        key = key.lstrip("-").replace("-", "_").removeprefix("slurm_")
        if not (equals and value and re.fullmatch("[a-z_]+", key) and value.isprintable()):
            raise InputError(f"--slurm {setting!r} is not of the form key=value, as in partition=gpu.")
        if OURS.fullmatch(key) and value != "1":
            raise InputError(f"--slurm cannot take {key}. Each run is one task of an array, on one node.")
        key, value = ("mem", f"{value}G") if key == "mem_gb" else (SUBMITIT_NAMES.get(key, key), value)
        flags[key] = {"true": True}.get(value, value)
    flags.pop("tasks_per_node", None)
    own: dict[str, Any] = {"job_name": "fastood", "time": _minutes(str(flags.pop("time", MINUTES)))}
    for key, usual in (("signal_delay_s", 90), ("array_parallelism", most_at_once or 256)):
        if not (value := str(flags.pop(key, usual))).isdecimal():
            raise InputError(f"--slurm {key} is {value!r}. Give a whole number.")
        own[key] = int(value)
    if 60 * own["time"] <= own["signal_delay_s"] + 60:  # Slurm may send the signal a minute early.
        raise InputError(
            f"--slurm time leaves none to train. Give over {own['signal_delay_s'] + 60} seconds."
        )
    if "setup" in flags:
        own["setup"] = [flags.pop("setup")]
    if "cpus_per_task" in flags:  # Some versions of srun do not inherit it.
        own["srun_args"] = [f"--cpus-per-task={flags['cpus_per_task']}"]
    return own | {"stderr_to_stdout": True, "additional_parameters": flags}


def _minutes(text: str) -> int:
    """Of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := TIME.fullmatch(text)):
        raise InputError(f"--slurm time is {text!r}. Give minutes, or a time such as 2:30:00.")
    days, *parts = match.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    seconds = 86_400 * int(days or 0) + sum(unit * int(n or 0) for unit, n in zip(units, parts, strict=True))
    return -(-seconds // 60)


def _log_folder(trainings: Sequence[Training]) -> Path:
    common = Path(os.path.commonpath([folder.parent for each in trainings for folder in each.folders]))
    return next(each for each in (common, *common.parents) if "%" not in str(each)) / "slurm"  # Slurm's sign.


def _executor(folder: Path, parameters: dict[str, Any]) -> Any:
    try:
        from submitit import SlurmExecutor
    except ImportError:
        raise InputError('--slurm needs submitit. Install it: pip install "fastood[slurm]"') from None
    if lacking := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        raise InputError(f"This machine has no {lacking[0]}. Run this on a login node, or use --jobs.")
    executor = SlurmExecutor(folder, MOST_TIMEOUTS)
    executor.update_parameters(**parameters)
    return executor


def _submit(executor: Any, trainings: Sequence[Training]) -> list[Any]:
    from submitit.core.utils import FailedJobError

    try:
        return executor.map_array(Job(), trainings)
    except FailedJobError as error:
        raise InputError(
            f"Slurm refused the jobs. Check the --slurm settings.\n{str(error).strip()}"
        ) from None


def _queue() -> dict[str, str]:
    """The state of each of the user's jobs. submitit would ask sacct, which many clusters do not serve."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise TrainingError(f"squeue failed, so nothing was submitted: {answer.stderr.strip()}")
    return dict(line.split(maxsplit=1) for line in answer.stdout.splitlines())


def _state(run: Run, queue: dict[str, str]) -> tuple[str, str]:
    """A word, and what else there is to say."""
    if run.intact:
        return "finished", ""
    if not run.job_file.exists():
        return "new", ""
    ticket = read_versioned(run.job_file, "Delete it.")
    if state := queue.get(ticket["job"]):
        return "queued" if state == "PENDING" else "running", f"job {ticket['job']}"
    reasons = ["It was stopped."]
    with suppress(OSError):
        lines = Path(ticket["log"]).read_text(errors="replace").splitlines()
        reasons += [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]
    return "failed", f"{reasons[-1]} See {ticket['log']}"
