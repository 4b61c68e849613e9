import os
import signal
from pathlib import Path

import pytest
import torch

from fastood import InputError
from fastood.data import sources
from fastood.runs.folder import Run
from fastood.studies.jobs import gpu_for, take_gpu
from fastood.studies.plan import parse_seeds, plan_sweep
from fastood.system.host import free_memory
from fastood.training.loop import Trainer
from tests import processes
from tests.support import assert_same_weights

QUICK = "eval.scores=[msp]"
FATAL = """
import os, signal, psutil, fastood

@fastood.register_method
class Fatal(fastood.Method):
    name: str = "fatal"

    def terms(self, logits, targets):
        if any("fatal/seed-1" in each.path for each in psutil.Process().open_files()):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().terms(logits, targets)
"""


def folders(recipes, root):
    return [str(recipe.output.relative_to(root)) for recipe in recipes]


def finished(root):
    return sorted(str(file.parent.relative_to(root)) for file in root.rglob("metrics.json"))


def test_each_run_has_its_own_folder_and_seeds_come_last(data, tmp_path):
    varied = ["optim.lr=0.1, 0.01", "method.name=erm,oe"]
    recipes = plan_sweep([str(data / "recipe.yaml")], [3, 1], [f"output={tmp_path}"], varied)
    assert folders(recipes, tmp_path)[:5] == [
        "recipe/method.name=erm/optim.lr=0.1/seed-3",
        "recipe/method.name=erm/optim.lr=0.01/seed-3",
        "recipe/method.name=oe/optim.lr=0.1/seed-3",
        "recipe/method.name=oe/optim.lr=0.01/seed-3",
        "recipe/method.name=erm/optim.lr=0.1/seed-1",
    ]
    assert [(each.method.name, each.optim.lr, each.seed) for each in recipes[-2:]] == [
        ("oe", 0.1, 1),
        ("oe", 0.01, 1),
    ]


def test_recipes_keep_their_outputs_unless_they_share_one(data, tmp_path):
    assert folders(plan_sweep(["cifar10/erm"]), Path.cwd()) == ["runs/cifar10/erm/seed-0"]
    both = plan_sweep(["cifar10/erm", "cifar100/erm"], [0], [f"output={tmp_path}"])
    assert folders(both, tmp_path) == ["cifar10/erm/seed-0", "cifar100/erm/seed-0"]
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"extends: {data}/recipe.yaml")
    both = plan_sweep([str(tmp_path / "a.yaml"), str(tmp_path / "b.yaml")], [0])
    assert folders(both, data) == ["unused/a/seed-0", "unused/b/seed-0"]


def test_a_list_is_one_value_and_a_value_is_one_folder(data):
    names = [str(data / "recipe.yaml")]
    (only,) = plan_sweep(names, [], ["eval.scores=[msp,cos]"])
    assert only.eval.scores == ("msp", "cos")
    recipes = plan_sweep(names, [], [], ["data.holdout.class=[fox,dog],010"])
    assert [each.data.holdout["class"] for each in recipes] == [("fox", "dog"), ("010",)]
    recipes = plan_sweep(names, [], [], [f"data.outliers=../../x,../..%2Fx,{'y' * 300}a,{'y' * 300}b"])
    assert len({each.output for each in recipes}) == 4
    assert {each.output.parents[1] for each in recipes} == {data / "unused"}
    assert max(len(each.output.parent.name) for each in recipes) == 80


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "optim.lr=0.1,-1"], "optim.lr is '-1'"),
        (["--vary", "optim.lr"], "not of the form key=A,B"),
        (["--vary", "optim.lr=[1"], "not of the form key=A,B"),
        (["--vary", "seed=1,2"], "Use --seeds"),
        (["--vary", "optim.lr=1,2", "optim.lr=3"], "optim.lr is given twice"),
        (["--seeds", "0-2"], "such as 0,1,2"),
        (["--seeds", "0,4294967296"], "seed is '4294967296'"),
        (["--seeds", "0,1", "seed=3"], "Keep --seeds"),
        (["--minutes", "nan"], "above 0"),
        (["--vary", "data.test=test.beton,gone.beton"], "gone.beton"),
        (["--vary", "data.ood.dark=dark.beton,gone.beton"], "gone.beton"),
        (["missing.yaml"], "no recipe file missing.yaml"),
        (["cifar10/erm", "cifar10/erm.yaml"], "named twice"),
    ],
)
def test_faults_are_found_before_any_work(cli, data, tmp_path, words, message):
    status, _, err = cli("sweep", data / "recipe.yaml", f"output={tmp_path}", *words)
    assert status == 2 and message in err
    assert list(tmp_path.iterdir()) == []


def test_seeds_are_distinct_and_a_recipe_is_needed():
    assert parse_seeds("2, 0,2") == [2, 0]
    with pytest.raises(InputError, match="no recipe to sweep"):
        plan_sweep([], [0])


@pytest.mark.slow
def test_data_is_loaded_once_and_runs_are_as_if_alone(cli, data, tmp_path, monkeypatch):
    loaded, load = [], sources.Resident.__init__
    monkeypatch.setattr(
        sources.Resident,
        "__init__",
        lambda self, beton, device: (loaded.append(beton.path.name), load(self, beton, device))[1],
    )
    words = (
        data / "recipe.yaml",
        QUICK,
        f"output={tmp_path}",
        "--seeds",
        "0,1",
        "--vary",
        "method.name=erm,oe",
    )
    assert cli("sweep", *words).status == 0
    assert loaded == ["train.beton", "outliers.beton"]

    alone = tmp_path / "alone"
    assert (
        cli("train", data / "recipe.yaml", QUICK, f"output={alone}", "seed=1", "method.name=oe").status == 0
    )
    assert len(loaded) == 4
    assert_same_weights(alone, tmp_path / "recipe/method.name=oe/seed-1")

    written = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    assert cli("sweep", *words).status == 0
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == written


def test_a_failed_run_is_reported_and_the_rest_go_on(cli, data, tmp_path):
    varied = "--vary", "optim.lr=1e30,0.05", "--vary", "data.holdout.class=elk,fox"
    status, _, err = cli("sweep", data / "recipe.yaml", QUICK, f"output={tmp_path}", *varied)
    summary = err.partition("3 of 4 runs failed.")[2]
    assert status == 1 and "'elk'" in summary and "lower optim.lr" in summary
    assert finished(tmp_path) == ["recipe/data.holdout.class=fox/optim.lr=0.05/seed-0"]


def test_a_finished_run_that_has_lost_a_file_does_not_hold_up_the_rest(cli, data, tmp_path):
    for name in "ab":
        (tmp_path / name).symlink_to(data / "test.beton")
    words = "sweep", data / "recipe.yaml", QUICK, "optim.epochs=1", f"output={tmp_path}/runs", "--vary"
    assert cli(*words, f"data.test={tmp_path}/a").status == 0
    (tmp_path / "a").unlink()
    assert "1 of 2 runs failed" in cli(*words, f"data.test={tmp_path}/a,{tmp_path}/b").err
    assert len(finished(tmp_path)) == 2


@pytest.mark.slow
def test_sittings_under_a_time_limit_add_up_to_the_whole(cli, data, tmp_path):
    words = "sweep", data / "recipe.yaml", QUICK, "optim.epochs=1", "optim.batch_size=48", "--seeds", "0,1"
    assert cli(*words, f"output={tmp_path}/whole").status == 0
    statuses = []
    while 0 not in statuses and len(statuses) < 50:
        statuses.append(cli(*words, f"output={tmp_path}/split", "--minutes", "1e-9").status)
    assert set(statuses[:-1]) == {75} and statuses[-1] == 0
    assert_same_weights(tmp_path / "whole/recipe/seed-1", tmp_path / "split/recipe/seed-1")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", ["_take_step", "_save"])
def test_a_signal_ends_the_sweep_even_after_a_runs_last_step(
    cli, data, tmp_path, monkeypatch, number, moment
):
    method = getattr(Trainer, moment)
    monkeypatch.setattr(Trainer, moment, lambda *given: (os.kill(os.getpid(), number), method(*given))[1])
    words = data / "recipe.yaml", QUICK, "optim.epochs=1", f"output={tmp_path}", "--seeds", "0,1"
    assert cli("sweep", *words).status == 128 + number
    assert list(tmp_path.glob("recipe/seed-0/checkpoints/step-*"))
    assert not (tmp_path / "recipe/seed-1").exists()


@pytest.mark.slow
@pytest.mark.cpu
def test_a_sweep_killed_halfway_and_started_again_gives_the_same_report(cli, data, tmp_path):
    words = "sweep", data / "recipe.yaml", QUICK, "optim.epochs=3", "runtime.threads=1", "--seeds", "0,1"
    words += "--vary", "method.name=erm,mixoe"
    second = Run(tmp_path / "killed/recipe/method.name=mixoe/seed-0")
    process = processes.start(*words, f"output={tmp_path}/killed", slow_saves=True)
    processes.wait_for(lambda: any(second.checkpoints.glob("step-*")), process)
    process.kill()
    process.join()
    assert len(finished(tmp_path / "killed")) == 1 and not second.finished

    assert "Resuming at step" in cli(*words, f"output={tmp_path}/killed").err
    assert cli(*words, f"output={tmp_path}/whole").status == 0
    shown = [
        cli("report", tmp_path / name, "--output", tmp_path / f"{name}.csv") for name in ("killed", "whole")
    ]
    assert shown[0].status == 0 and shown[0].out == shown[1].out
    assert (tmp_path / "killed.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_evaluation_keys_train_once_and_give_what_training_twice_would(cli, data, tmp_path, monkeypatch):
    steps, step = [], Trainer._take_step
    monkeypatch.setattr(Trainer, "_take_step", lambda *given: (steps.append(1), step(*given))[1])
    words = data / "recipe.yaml", "eval.scores=[knn]", "optim.epochs=1"
    alone = "eval.knn_k=7", "detector.accept=0.5", f"output={tmp_path}/alone"
    assert cli("train", *words, *alone).status == 0
    once, sweep = len(steps), ("sweep", *words, f"output={tmp_path}", "--vary", "detector.accept=0.9,0.5")
    assert cli(*sweep, "--vary", "eval.knn_k=3").status == 0
    assert cli(*sweep, "--vary", "eval.knn_k=7,3").status == 0
    assert len(steps) == 2 * once and len(finished(tmp_path / "recipe")) == 4
    last = tmp_path / "recipe/detector.accept=0.5/eval.knn_k=7/seed-0"
    assert_same_weights(last, tmp_path / "alone")
    assert Run(last).metrics() == Run(tmp_path / "alone").metrics()


def test_a_run_that_another_process_holds_is_skipped(cli, data, tmp_path):
    words = "sweep", data / "recipe.yaml", QUICK, "optim.epochs=1", f"output={tmp_path}", "--seeds", "0,1"
    with Run(tmp_path / "recipe/eval.knn_k=1/seed-0").locked():
        status, _, err = cli(*words, "--vary", "eval.knn_k=1,2")
    assert status == 0 and "2 of 4 runs are finished" in err and "Left to another process" in err
    assert finished(tmp_path) == [f"recipe/eval.knn_k={k}/seed-1" for k in (1, 2)]


@pytest.mark.slow
@pytest.mark.cpu
def test_jobs_give_the_serial_results_and_outlive_one_that_is_killed(cli, data, tmp_path):
    (tmp_path / "fatal.py").write_text(FATAL)
    words = "sweep", data / "recipe.yaml", QUICK, "runtime.threads=1", "--seeds", "0,1"
    with_plugin = f"plugins={tmp_path}/fatal.py", "--vary", "method.name=fatal,mixoe"
    status, _, err = cli(*words, *with_plugin, f"output={tmp_path}/jobs", "--jobs", 2)
    assert status == 1 and "1 of 4 runs failed" in err and "method.name=fatal/seed-1: Its process was" in err
    assert cli(*words, "method.name=mixoe", f"output={tmp_path}/serial").status == 0
    for seed in ("seed-0", "seed-1"):
        ours, serial = tmp_path / "jobs/recipe/method.name=mixoe" / seed, tmp_path / "serial/recipe" / seed
        assert_same_weights(ours, serial)
        assert Run(ours).metrics() == Run(serial).metrics()


def test_jobs_take_the_visible_gpus_in_turn():
    assert [gpu_for(slot, 2, None) for slot in range(3)] == ["0", "1", "0"]
    assert [gpu_for(slot, 2, "5, GPU-ab") for slot in range(3)] == ["5", "GPU-ab", "5"]


@pytest.mark.parametrize(("slot", "gigabytes"), [(0, 30), (1, 60), (2, 30)])
def test_jobs_on_one_gpu_share_out_its_memory(monkeypatch, slot, gigabytes):
    monkeypatch.setattr(os, "environ", dict(os.environ, CUDA_VISIBLE_DEVICES="0,1"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (60 << 30, 80 << 30))
    take_gpu(slot, 3)
    assert free_memory(torch.device("cuda", 0)) == gigabytes << 30
