"""`fastood sweep --slurm`: the runs that are missing, as job arrays. submitit writes and submits them."""

import math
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

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError
from submitit.helpers import Checkpointable, clean_env

from fastood.runs.folder import Run
from fastood.studies.state import Training
from fastood.studies.sweep import FAILED, Sweeper
from fastood.system.errors import InputError, TrainingError, counted, first_line
from fastood.system.files import FORMAT, read_versioned, write_json
from fastood.system.linux import own_process
from fastood.system.terminal import console, note, printable
from fastood.training.fit import check_same_run

MINUTES = 60
SIGNAL_DELAY = 90  # Seconds.
MOST_AT_ONCE = 256
MOST_TIMEOUTS = 20
MAX_ARRAY_SIZE = 1001  # Slurm's default.
PREEMPTION_SECONDS = 3  # Slurm sends SIGTERM first, and only the signal after it tells this from `scancel`.
TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
JOB_LINE = re.compile(r"^(\d\S*) (\S+)", re.MULTILINE)  # squeue may also print the names of clusters.
OURS = re.compile("array|output|error|signal|nodes|n?tasks(_per_.*)?")
PREEMPT_SIGNAL = "SUBMITIT_PREEMPT_SIGNAL"
# submitit's clean_env hides these too, although they are the user's or the site's, and no job's.
KEPT_VARIABLES = (PREEMPT_SIGNAL, "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
SHELL_DEFAULTS = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_CLUSTERS": "clusters",
}


def submit_missing(trainings: Sequence[Training], settings: Sequence[str], most_at_once: int | None) -> None:
    """Prints each run's state. It does not wait for the jobs."""
    _preempt_signal()
    parameters = _parameters(settings, most_at_once)
    if lacking := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
        raise InputError(f"This machine has no {lacking[0]}. Run this on a login node, or use --jobs.")
    executor = SlurmExecutor(_log_folder(trainings), MOST_TIMEOUTS)
    executor.update_parameters(**parameters)
    flags = parameters["additional_parameters"]
    runs = [Run(folder) for each in trainings for folder in each.folders]
    tickets = {run.folder: _ticket(run, flags.get("clusters")) for run in runs}
    # Before the results are read, so that a job that ends meanwhile is not taken for dead.
    clusters = {each["clusters"] for each in tickets.values() if each}
    queues = {each: _queue(each) for each in clusters}
    for training in trainings:
        for recipe in training.recipes():
            check_same_run(recipe)
    states = {run.folder: _state(run, tickets[run.folder], queues) for run in runs}
    missing = [each for each in trainings if any(states[at][0] in ("new", "failed") for at in each.folders)]
    for folder, (state, detail) in states.items():
        console().print(printable(f"{state:<9}{folder}  {detail}".rstrip()), soft_wrap=True)
    counts = Counter(state for state, _ in states.values())
    note(", ".join(f"{count:,} {state}" for state, count in counts.items()) + ".")
    if not missing:
        return note("Nothing was submitted.")
    _submit_arrays(executor, missing, flags)
    note(f"Submitted {counted(len(missing), 'job')}, with logs in {executor.folder}. Run this again to look.")


class Job(Checkpointable):
    """What a node runs. submitit queues it again as it is, since the run's folder says where it resumes."""

    def __call__(self, training: Training) -> None:
        warning = _preempt_signal()
        requeue = signal.getsignal(warning)  # It is submitit's, which would not wait for a save.
        asked: list[int] = [warning] if warning == signal.SIGTERM else []  # Then no other signal follows.
        assert callable(requeue)

        def stop(*_: object) -> None:
            asked.append(warning)
            signal.raise_signal(signal.SIGTERM)

        def leave(number: int, _: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            sys.exit(128 + number)

        signal.signal(warning, stop)
        signal.signal(signal.SIGTERM, leave)  # Training puts it off until it has saved.
        if cores := os.environ.get("SLURM_CPUS_ON_NODE"):  # Not every cluster binds a job to its cores.
            os.environ.setdefault("LOKY_MAX_CPU_COUNT", cores)
        try:
            with own_process():
                failed = Sweeper().run(training).failed
        except SystemExit:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(0 if asked else PREEMPTION_SECONDS)
            if asked:
                requeue(warning, None)
            raise
        if failed:
            sys.exit(1)


def _preempt_signal() -> signal.Signals:
    """Returns the signal by which Slurm warns a job that it is about to end."""
    name = os.environ.get(PREEMPT_SIGNAL, "USR2")
    if f"SIG{name}" not in signal.Signals.__members__:
        raise InputError(f"{PREEMPT_SIGNAL} is {name!r}. Name a signal without its SIG, such as USR2.")
    return signal.Signals[f"SIG{name}"]


def _parameters(settings: Sequence[str], most_at_once: int | None) -> dict[str, Any]:
    """submitit's own keywords; any other key is an option of sbatch."""
    flags: dict[str, Any] = {key: os.environ[name] for name, key in SHELL_DEFAULTS.items() if os.getenv(name)}
    for setting in settings:
        key, equals, value = (part.strip() for part in setting.partition("="))
        key = key.lstrip("-").replace("-", "_")
        if not (equals and value and re.fullmatch("[a-z_]+", key) and value.isprintable()):
            raise InputError(f"--slurm {setting!r} is not of the form key=value, as in partition=gpu.")
        if OURS.fullmatch(key) and value != "1":
            raise InputError(f"--slurm cannot take {key}. Each run is one task of an array, on one node.")
        flags[key] = {"true": True}.get(value, value)
    own: dict[str, Any] = {"job_name": "fastood", "time": _minutes(str(flags.pop("time", MINUTES)))}
    if not (delay := str(flags.pop("signal_delay_s", SIGNAL_DELAY))).isdecimal():
        raise InputError(f"--slurm signal_delay_s is {delay!r}. Give a whole number.")
    own |= {"signal_delay_s": int(delay), "array_parallelism": most_at_once or MOST_AT_ONCE}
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
    return math.ceil(seconds / 60)


def _log_folder(trainings: Sequence[Training]) -> Path:
    common = Path(os.path.commonpath([folder.parent for each in trainings for folder in each.folders]))
    return next(each for each in (common, *common.parents) if "%" not in str(each)) / "slurm"  # Slurm's sign.


def _submit_arrays(executor: SlurmExecutor, trainings: Sequence[Training], flags: dict[str, Any]) -> None:
    """Each array waits for the one before it, since Slurm limits the running jobs of one array only."""
    for start in range(0, len(trainings), MAX_ARRAY_SIZE):
        some = trainings[start : start + MAX_ARRAY_SIZE]
        jobs = _submit(executor, some, start)
        for training, job in zip(some, jobs, strict=True):
            ticket = {"job": job.job_id, "clusters": flags.get("clusters"), "log": str(job.paths.stdout)}
            for run in map(Run, training.folders):
                write_json(run.job_file, {"format": FORMAT, **ticket})
        array = jobs[0].job_id.partition("_")[0]
        executor.update_parameters(additional_parameters=flags | {"dependency": f"afterany:{array}"})


def _submit(executor: SlurmExecutor, trainings: Sequence[Training], earlier: int) -> list[Any]:
    """`earlier` is the number of jobs that this command has submitted already."""
    kept = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    try:
        # Jobs that are submitted from within a job would inherit its cores, its memory and its rank.
        with clean_env():
            os.environ.update(kept)
            return executor.map_array(Job(), trainings)
    except FailedJobError as error:
        which = f"all but the first {earlier:,} jobs" if earlier else "the jobs"
        raise InputError(
            f"Slurm refused {which}. Check the --slurm settings.\n{str(error).strip()}"
        ) from None
    except FailedSubmissionError as error:
        raise InputError(
            "sbatch named no job, so any that it queued will fail. Leave out the --slurm settings that "
            f"change what it prints, such as quiet, parsable and test-only.\n{first_line(error)}"
        ) from None


def _queue(clusters: str | None) -> dict[str, str]:
    """The state of each of the user's jobs. submitit would ask sacct, which many clusters do not serve."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T"]
    if clusters:
        command.append(f"--clusters={clusters}")
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise TrainingError(f"squeue failed, so nothing was submitted: {answer.stderr.strip()}")
    return dict(JOB_LINE.findall(answer.stdout))


def _ticket(run: Run, clusters: str | None) -> dict[str, Any] | None:
    """Returns what is known of an unfinished run's last job. `clusters` serves if it names none."""
    if run.intact or not run.job_file.exists():
        return None
    return {"clusters": clusters} | read_versioned(run.job_file, "Delete it.")


def _state(
    run: Run, ticket: dict[str, Any] | None, queues: dict[str | None, dict[str, str]]
) -> tuple[str, str]:
    """A word, and what else there is to say."""
    if run.intact:
        return "finished", ""
    if ticket is None:
        return "new", ""
    if state := queues[ticket["clusters"]].get(ticket["job"]):
        return "queued" if state == "PENDING" else "running", f"job {ticket['job']}"
    reasons = ["It was stopped."]
    with suppress(OSError):
        lines = Path(ticket["log"]).read_text(errors="replace").splitlines()
        reasons += [line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)]
    return "failed", f"{reasons[-1]} See {ticket['log']}"
