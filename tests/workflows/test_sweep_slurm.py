"""`fastood sweep --slurm`, with scripts in place of Slurm's commands. A job is submitit's own process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import assert_same_weights

SCRIPTS = {
    "sbatch": 'grep -q partition=none "$1" && echo "invalid partition" >&2 && exit 1\n'
    'cat "$1" > "$HERE/script"; echo >> "$HERE/count"; echo Submitted batch job $(wc -l < "$HERE/count")',
    "squeue": 'cat "$HERE/queue"',
    "scontrol": 'echo "$@" > "$HERE/told"',
    "srun": "",
}
KEYS = "eval.scores=[msp]", "runtime.threads=1", "optim.epochs=6"


@pytest.fixture
def sweep(cli, data, tmp_path, monkeypatch):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("HERE", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return lambda *words: cli("sweep", data / "recipe.yaml", *KEYS, "output=runs", *words)


def start_job(array, task):
    names = {"SLURM_JOB_ID": "99", "SLURM_ARRAY_JOB_ID": str(array), "SLURM_ARRAY_TASK_ID": str(task)}
    command = [sys.executable, "-m", "submitit.core._submit", "runs/recipe/slurm"]
    with Path(f"runs/recipe/slurm/{array}_{task}_0_log.out").open("a") as log:
        environment = os.environ | names | {"SUBMITIT_EXECUTOR": "slurm"}
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


def states(outcome):
    assert outcome.status == 0, outcome.err
    return [line.split()[0] for line in outcome.out.splitlines()]


def test_only_what_is_missing_is_submitted(sweep, tmp_path):
    words = "--seeds", "0,1,2,3,4", "--jobs", 2, "--slurm", "time=1-2:30", "cpus-per-task=4", "gres=gpu:1"
    assert sweep().status == 0
    assert states(sweep(*words)) == ["finished"] + ["new"] * 4
    script = (tmp_path / "script").read_text()
    assert all(f"#SBATCH --{each}\n" in script for each in ("array=0-3%2", "time=1590", "gres=gpu:1"))
    (tmp_path / "queue").write_text("1_0 RUNNING\n1_1 PENDING\n")
    Path("runs/recipe/slurm/1_3_0_log.out").write_text("Epoch 1/6\nFailed: Memory ran out.\n")
    outcome = sweep(*words)
    assert states(outcome) == ["finished", "running", "queued", "failed", "failed"]
    assert "Memory ran out. See" in outcome.out and "array=0-1%2" in (tmp_path / "script").read_text()
    (tmp_path / "queue").write_text("1_0 RUNNING\n1_1 PENDING\n2_0 PENDING\n2_1 PENDING\n")
    assert "Nothing was submitted" in sweep(*words).err
    assert "other settings" in sweep(*words, "optim.lr=0.3").err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("partition", "not of the form"),
        ("comment=a\ntouch b", "not of the form"),
        ("time=soon", "Give minutes"),
        ("time=1", "leaves none to train"),
        ("nodes=2", "one node"),
        ("partition=none", "invalid partition"),
    ],
)
def test_bad_settings_submit_nothing(sweep, tmp_path, setting, message):
    outcome = sweep("--slurm", setting)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "script").exists()


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_saves_is_queued_again_and_resumes(sweep, tmp_path):
    keys = "optim.epochs=40", "checkpoint.every=3"
    assert sweep(*keys, "--seeds", "0,1", "--slurm", "time=5").status == 0
    job, run = start_job(1, 1), Path("runs/recipe/seed-1")
    while job.poll() is None and not any(run.glob("checkpoints/step-*")):
        time.sleep(0.002)
    job.send_signal(signal.SIGUSR2)
    assert job.wait() and (tmp_path / "told").read_text() == "requeue 1_1\n"
    assert start_job(1, 1).wait() == 0
    log = Path("runs/recipe/slurm/1_1_0_log.out").read_text()
    assert "Stopped and saved" in log and "Resuming at step" in log
    assert sweep(*keys, "--seeds", "1", "output=whole").status == 0
    assert_same_weights(run, Path("whole/recipe/seed-1"))
