import errno
import json
import os
import random
import shutil
import signal
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastood
from fastood.methods.outliers import MixOE
from fastood.runs.folder import Run
from fastood.training.checkpoints import Checkpoints
from tests.processes import start, wait_for
from tests.support import assert_same_weights, random_images, toy_recipe, write_images

pytestmark = [
    pytest.mark.slow,
    pytest.mark.cpu,
]

SETTINGS = (
    *("method.name=ternary_mixoe", "model.factory=tests.processes:with_dropout"),
    *("optim.epochs=12", "runtime.threads=1"),
)
KILLS = int(os.environ.get("FASTOOD_TEST_KILLS", 5))


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    fastood.fit(toy_recipe(data, f"output={output}", *SETTINGS))
    return output


def checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints").glob("step-*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_a_run_killed_at_random_moments_ends_with_the_unbroken_weights(data, unbroken, tmp_path, source):
    run, moments = tmp_path / "run", random.Random(0)
    command = "train", data / "recipe.yaml", f"output={run}", f"data.source={source}", "checkpoint.every=0.2"
    for kill in range(KILLS):
        before, process = checkpoints(run), start(*command, *SETTINGS, slow_saves=True)
        wait_for(lambda: checkpoints(run) != before, process)  # noqa: B023
        if kill % 2:
            wait_for(lambda: list(run.glob("checkpoints/.*.partial")), process)
        else:
            time.sleep(moments.uniform(0, 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    fastood.fit(toy_recipe(data, *command[2:], *SETTINGS))
    assert_same_weights(run, unbroken)
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["step-0000000072.safetensors"]
    steps = [
        event.step for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss/total")
    ]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(data, unbroken, tmp_path, number):
    run = tmp_path / "run"
    process = start("train", data / "recipe.yaml", f"output={run}", "checkpoint.every=0", *SETTINGS)
    wait_for((run / "inputs.png").exists, process)
    os.kill(process.pid, number)
    process.join()
    assert process.exitcode == 128 + number
    assert len(checkpoints(run)) == 1 and not (run / "model.safetensors").exists()
    fastood.fit(toy_recipe(data, f"output={run}", *SETTINGS))
    assert_same_weights(run, unbroken)


def test_a_finished_run_is_left_alone_even_if_its_data_has_moved(data, unbroken, tmp_path):
    before, moved = contents(unbroken), shutil.copytree(data, tmp_path / "moved")
    metrics = fastood.fit(toy_recipe(data, f"output={unbroken}", f"data.root={moved}", *SETTINGS))
    assert contents(unbroken) == before and metrics == json.loads(before[unbroken / "metrics.json"])


def test_another_recipe_on_the_same_output_is_refused_with_the_keys(data, unbroken, cli):
    before = contents(unbroken)
    outcome = cli("train", data / "recipe.yaml", f"output={unbroken}", *SETTINGS, "seed=3", "method.gamma=5")
    assert outcome.status == 2 and contents(unbroken) == before
    assert "seed: was 0, is now 3" in outcome.err and "method.gamma: was 1.0, is now 5.0" in outcome.err


def test_changed_data_is_refused(data, tmp_path):
    recipe = toy_recipe(data, f"output={tmp_path}/run", f"data.outliers={tmp_path}/o.beton", "optim.epochs=1")
    write_images(tmp_path / "o.beton", random_images(5, 1))
    fastood.fit(recipe)
    write_images(tmp_path / "o.beton", random_images(5, 2))
    with pytest.raises(fastood.InputError, match=r"data\.outliers: the file has changed"):
        fastood.fit(recipe)


def test_a_second_live_run_is_refused(data, tmp_path):
    with Run(tmp_path).locked(), pytest.raises(fastood.InputError, match="Another process is running"):
        fastood.fit(toy_recipe(data, f"output={tmp_path}"))


def test_the_user_s_own_recipe_file_is_never_overwritten(data):
    before = contents(data)
    with pytest.raises(fastood.InputError, match="holds other files"):
        fastood.fit(toy_recipe(data, f"output={data}"))
    assert contents(data) == before


def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, unbroken, tmp_path):
    recipe = toy_recipe(data, f"output={tmp_path}", "checkpoint={every: 5, keep: 2}", *SETTINGS)
    fastood.fit(recipe)
    assert checkpoints(tmp_path) == ["step-0000000060.safetensors", "step-0000000072.safetensors"]
    (tmp_path / "metrics.json").unlink()
    (tmp_path / "model.safetensors").unlink()
    os.truncate(tmp_path / "checkpoints" / checkpoints(tmp_path)[-1], 5000)
    fastood.fit(recipe)
    assert_same_weights(tmp_path, unbroken)


def test_a_loss_that_is_not_finite_stops_the_run_at_a_good_checkpoint(data, tmp_path, cli, monkeypatch):
    steps, terms = iter(range(1, 100)), MixOE.terms

    def failing(self, logits, targets):
        found = terms(self, logits, targets)
        return found | ({"in_out": found["in_out"] / 0} if next(steps) == 9 else {})

    monkeypatch.setattr(MixOE, "terms", failing)
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}", "method.name=mixoe")
    assert outcome.status == 1 and "The loss term 'in_out' is inf at step 9" in outcome.err
    kept = Checkpoints(tmp_path / "checkpoints", 1).latest()
    assert kept.step == 6 and all(each.isfinite().all() for each in kept.tensors.values())


def test_a_full_disk_damages_nothing_and_the_run_resumes(data, unbroken, tmp_path, cli, monkeypatch):
    def fsync(descriptor):
        if checkpoints(tmp_path):
            raise OSError(errno.ENOSPC, "No space left on device")

    command = "train", data / "recipe.yaml", f"output={tmp_path}", *SETTINGS
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        outcome = cli(*command)
    assert outcome.status == 1 and "No room to write" in outcome.err
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-0000000006.safetensors"]
    assert cli(*command).status == 0
    assert_same_weights(tmp_path, unbroken)


def test_a_run_holds_no_pickles(unbroken):
    suffixes = {path.suffix for path in contents(unbroken) if "tensorboard" not in path.parts}
    assert suffixes <= {"", ".json", ".yaml", ".safetensors", ".npz", ".png", ".html"}


def test_a_run_keeps_its_scores_when_the_recipe_leaves_them_to_the_defaults(data, tmp_path):
    first = fastood.fit(toy_recipe(data, f"output={tmp_path}", "eval.scores=[msp, odin]"))
    assert fastood.fit(toy_recipe(data, f"output={tmp_path}", "eval.scores=null")) == first
