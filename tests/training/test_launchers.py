"""accelerate and torchrun, with processes on this machine."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import fastood
from fastood.system.host import own_cores
from tests.support import (
    ROOT,
    assert_same_weights,
    pixels_of,
    random_images,
    run_command,
    toy_recipe,
    write_images,
)
from tests.training.test_fast_cnn import FAST

CPU_ONLY = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"} | {
    "ACCELERATE_USE_CPU": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
}
pytestmark = pytest.mark.slow
TERNARY = "method.name=ternary_mixoe", "optim.batch_size=17"


def without_batch_norm(classes):
    network = nn.Sequential(nn.Flatten(), nn.Linear(300, 8), nn.Tanh(), nn.Linear(8, classes))
    network[2].unused = nn.Linear(2, 2)  # Processes must not wait for a gradient that never comes.
    return network


def failing_on_rank_1(classes):
    if os.environ["RANK"] == "1":
        raise RuntimeError("rank 1 is out of order")
    return without_batch_norm(classes)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(data, output, *overrides, layout=("--nproc_per_node=2",), port=None, program=("fastood.train",)):
    address = "--master_addr=127.0.0.1", f"--master_port={port or free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *layout, *address, "-m", *program]
    command += [data / "recipe.yaml", f"output={output}", "runtime.threads=1", *overrides]
    return subprocess.Popen(
        command, cwd=ROOT, env=CPU_ONLY, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(launcher):
    try:
        said = launcher.communicate(timeout=280)[0]
    finally:
        launcher.terminate()
    return launcher.returncode, said


@pytest.fixture(scope="module")
def two_processes(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("two")
    status, said = finish(torchrun(data, output, *TERNARY, "optim.epochs=6"))
    assert status == 0, said
    return output, said


def test_the_literal_launch_command_trains_on_all_cores(data, tmp_path):
    command = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "fastood/train.py"]
    command += [data / "recipe.yaml", f"output={tmp_path}", "optim.epochs=1"]
    done = subprocess.run(command, cwd=ROOT, env=CPU_ONLY, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 and "AUROC" in done.stdout, done.stderr
    assert json.loads((tmp_path / "run.json").read_text())["hardware"]["threads"] == own_cores(physical=True)


def test_two_processes_train_with_batch_norm_and_only_the_first_writes(two_processes):
    output, said = two_processes
    assert json.loads((output / "metrics.json").read_text())["accuracy"] > 0.9
    assert json.loads((output / "run.json").read_text())["hardware"]["processes"] == 2
    assert said.count("Accuracy") == said.count("Training 4 classes on cpu x 2") == 1


def test_two_processes_give_the_one_process_scores_on_a_prime_number_of_images(two_processes, cli, tmp_path):
    run = shutil.copytree(two_processes[0], tmp_path / "run", ignore=shutil.ignore_patterns("features"))
    assert cli("eval", run).status == 0
    one, two = np.load(run / "scores.npz"), np.load(two_processes[0] / "scores.npz")
    assert np.sum(two["set"] == "id") == 43
    for column in ("set", "index", "prediction"):
        assert np.array_equal(one[column], two[column])
    np.testing.assert_allclose(one["energy"], two["energy"], atol=1e-2 if torch.cuda.is_available() else 1e-5)


def test_two_processes_stop_together_on_sigterm_and_resume_exactly(data, two_processes, tmp_path):
    settings = *TERNARY, "optim.epochs=6", "checkpoint.every=0"
    launcher = torchrun(data, tmp_path, *settings)
    while launcher.poll() is None and not (tmp_path / "inputs.png").exists():
        time.sleep(0.002)
    launcher.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in finish(launcher)[1]
    status, said = finish(torchrun(data, tmp_path, *settings))
    assert status == 0 and "Resuming" in said
    assert_same_weights(tmp_path, two_processes[0])


@pytest.mark.cpu
def test_two_machines_with_uneven_slices_take_the_one_process_steps(data, tmp_path):
    settings, port = (
        (*TERNARY, "model.factory=tests.training.test_launchers:without_batch_norm", "optim.lr=0.005"),
        free_port(),
    )
    launchers = [
        torchrun(data, tmp_path / "two", *settings, layout=("--nnodes=2", f"--node_rank={node}"), port=port)
        for node in range(2)
    ]
    for status, said in [finish(launcher) for launcher in launchers]:
        assert status == 0, said
    fastood.fit(toy_recipe(data, f"output={tmp_path}/one", *settings))
    torch.testing.assert_close(*(load_file(tmp_path / run / "model.safetensors") for run in ("one", "two")))


@pytest.mark.cpu
def test_shares_too_small_for_batch_norm_take_the_one_process_steps(data, tmp_path):
    settings = "method.name=ternary_mixoe", "optim={batch_size: 5, lr: 0.0001, epochs: 1}"
    status, said = finish(torchrun(data, tmp_path / "two", *settings))
    assert status == 0, said
    fastood.fit(toy_recipe(data, f"output={tmp_path}/one", *settings))
    weights = [load_file(tmp_path / run / "model.safetensors") for run in ("one", "two")]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


@pytest.mark.cpu
def test_two_processes_train_the_fast_network_as_one_does(data, tmp_path):
    settings = (
        *FAST,
        "runtime.precision=float32",
        "optim={epochs: 1, batch_size: 48, lr: 0.01, adamw_lr: 0.0001}",
    )
    status, said = finish(torchrun(data, tmp_path / "two", *settings, "runtime.sync_batch_norm=true"))
    assert status == 0, said
    fastood.fit(toy_recipe(data, f"output={tmp_path}/one", *settings))
    weights = [load_file(tmp_path / run / "model.safetensors") for run in ("one", "two")]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


@pytest.mark.cpu
def test_two_processes_sweep_a_plug_in_with_a_parameter_that_starts_late(data, tmp_path):
    settings = "plugins=tests/plugin.py", "method.name=warming", "eval.scores=[quantile, nearest_mean]"
    settings += "optim={batch_size: 12, epochs: 1, accumulate: 2}", "detector.score=quantile"
    status, said = finish(torchrun(data, tmp_path, *settings, "--seeds=0,1", program=("fastood", "sweep")))
    assert status == 0, said
    run = tmp_path / "recipe/seed-1"
    two = np.load(run / "scores.npz")["quantile"]
    shutil.rmtree(run / "features")
    assert run_command("eval", run, "--trust-code").returncode == 0
    np.testing.assert_allclose(np.load(run / "scores.npz")["quantile"], two, atol=1e-4)


def test_damage_in_the_second_rank_s_share_of_a_beton_stops_both(data, tmp_path):
    content = bytearray((data / "train.beton").read_bytes())
    last_image = pixels_of(data / "train.beton")[-1].tobytes()
    content[content.index(last_image)] ^= 1
    (tmp_path / "train.beton").write_bytes(content)
    status, said = finish(torchrun(data, tmp_path / "run", f"data.train={tmp_path}/train.beton"))
    assert status != 0 and "is damaged" in said and not (tmp_path / "run").exists()


def test_a_rank_that_fails_ends_the_job(data, tmp_path):
    status, said = finish(
        torchrun(data, tmp_path, "model.factory=tests.training.test_launchers:failing_on_rank_1")
    )
    assert status != 0 and "rank 1 is out of order" in said and not (tmp_path / "metrics.json").exists()


def test_processes_that_accelerate_did_not_join_are_refused(data, tmp_path, monkeypatch):
    fastood.fit(toy_recipe(data, f"output={tmp_path}/alone", "optim.epochs=1"))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(fastood.InputError, match="2 processes were started, but accelerate joined 1"):
        fastood.fit(toy_recipe(data, f"output={tmp_path}/run"))


def test_two_processes_log_the_validation_figures_of_all_the_images(data, tmp_path):
    novel = write_images(tmp_path / "novel.beton", pixels := random_images(7, 8))
    plugin = f"plugins={ROOT / 'tests/research_plugin.py'}", "method.name=mined_divoe"
    status, said = finish(
        torchrun(data, tmp_path / "run", f"data.val_ood.a={novel}", "optim.keep=auroc", *plugin)
    )
    assert status == 0, said
    epoch = json.loads((tmp_path / "run/run.json").read_text())["best"]["epoch"]
    logged = (
        EventAccumulator(str(tmp_path / "run/tensorboard"))
        .Reload()
        .Scalars("validation/novel_angular_margin/a")
    )
    angles = np.arccos(fastood.Detector.load(tmp_path / "run", "cpu").score(pixels)["cos"])
    assert logged[epoch - 1].value == pytest.approx(angles.mean(), abs=1e-4)
