"""`fastood sweep --slurm`, with scripts in place of Slurm's commands. A job is submitit's own process."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import assert_same_weights

SCRIPTS = {
    "sbatch": 'grep -q partition=none "$1" && echo "invalid partition" >&2 && exit 1\n'
    'grep -q quiet "$1" && exit 0\n'
    'env > "$HERE/environment"; cat "$1" >> "$HERE/scripts"\n'
    'cat "$1" > "$HERE/script"; echo >> "$HERE/count"; echo Submitted batch job $(wc -l < "$HERE/count")',
    "squeue": 'case "$*" in *--clusters=far*) cat "$HERE/far";; *) cat "$HERE/queue";; esac',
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
    (tmp_path / "far").write_text("CLUSTER: far\n\n")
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
        ("quiet=true", "sbatch named no job"),
    ],
)
def test_bad_settings_submit_nothing(sweep, tmp_path, setting, message):
    outcome = sweep("--slurm", setting)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "script").exists()


def test_a_job_inherits_the_user_s_settings_and_nothing_of_the_submitting_job(sweep, tmp_path, monkeypatch):
    own = {"SLURM_CONF": "own.conf", "SUBMITIT_PREEMPT_SIGNAL": "USR2"}
    for name, value in (own | {"SLURM_CPU_BIND": "mask_cpu:0x1", "SLURM_MEM_PER_NODE": "1"}).items():
        monkeypatch.setenv(name, value)
    sweep("--slurm", "time=5")
    lines = (tmp_path / "environment").read_text().splitlines()
    assert dict(line.split("=") for line in lines if line.startswith(("SLURM_", "SUBMITIT_"))) == own


@pytest.mark.parametrize(("setting", "account"), [("time=5", "usual"), ("account=typed", "typed")])
def test_the_account_is_the_one_typed_or_else_the_shell_s(sweep, tmp_path, monkeypatch, setting, account):
    monkeypatch.setenv("SBATCH_ACCOUNT", "usual")
    sweep("--slurm", setting)
    assert f"#SBATCH --account={account}\n" in (tmp_path / "script").read_text()


def test_a_signal_that_submitit_does_not_know_is_refused(sweep, monkeypatch):
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "SIGUSR1")
    assert "SUBMITIT_PREEMPT_SIGNAL is 'SIGUSR1'" in sweep("--slurm", "time=5").err


def test_too_many_jobs_for_one_array_go_into_several_that_follow_each_other(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.studies.slurm.MAX_ARRAY_SIZE", 3)
    sweep("--seeds", "0,1,2,3,4", "--jobs", 2, "--slurm", "time=5")
    options = re.findall(r"#SBATCH --((?:array|dependency)=.*)", (tmp_path / "scripts").read_text())
    assert options == ["array=0-2%2", "array=0-1%2", "dependency=afterany:1"]
    tickets = sorted(Path("runs").rglob("slurm.json"))
    assert [json.loads(each.read_text())["job"] for each in tickets] == ["1_0", "1_1", "1_2", "2_0", "2_1"]


@pytest.mark.parametrize("setting", ["clusters=far", "time=5"])
def test_a_job_on_another_cluster_is_found_there(sweep, tmp_path, setting):
    sweep("--slurm", "clusters=far")
    (tmp_path / "far").write_text("CLUSTER: far\n1 RUNNING\n")
    assert states(sweep("--slurm", setting)) == ["running"]


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_saves_is_queued_again_and_resumes(sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "USR1")
    keys = "optim.epochs=40", "checkpoint.every=3"
    assert sweep(*keys, "--seeds", "0,1", "--slurm", "time=5").status == 0
    job, run = start_job(1, 1), Path("runs/recipe/seed-1")
    while job.poll() is None and not any(run.glob("checkpoints/step-*")):
        time.sleep(0.002)
    job.send_signal(signal.SIGUSR1)
    assert job.wait() and (tmp_path / "told").read_text() == "requeue 1_1\n"
    assert start_job(1, 1).wait() == 0
    log = Path("runs/recipe/slurm/1_1_0_log.out").read_text()
    assert "Stopped and saved" in log and "Resuming at step" in log
    assert sweep(*keys, "--seeds", "1", "output=whole").status == 0
    assert_same_weights(run, Path("whole/recipe/seed-1"))
