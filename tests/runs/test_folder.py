"""A run's results after a fault, and the advice that leads back to a whole run."""

import errno
import itertools
import os
import shlex
import shutil

import pytest

from fastood import Detector
from fastood.runs.folder import Run
from tests.support import assert_same_weights, random_images

RESULTS = "metrics", "scores", "margins", "calibration", "detector"
CHANGES = {
    "eval": ["eval.scores=[msp,knn]", "eval.knn_k=3", "detector.score=knn", "data.ood.dark=null"],
    "calibrate": ["--accept", "0.5"],
}


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def results(folder):
    run = Run(folder)
    return [getattr(run, f"{name}_file").read_bytes() for name in RESULTS]


@pytest.mark.parametrize("command", CHANGES)
def test_a_kill_at_any_moment_leaves_the_old_results_or_the_new(cli, run, tmp_path, monkeypatch, command):
    """A copy of the folder, taken before each change to it, is what a kill would leave."""
    old, copies = results(run), []

    def copying_first(change):
        def changed(path, *others, **options):
            if str(path).startswith(f"{run}/"):
                copies.append(shutil.copytree(run, tmp_path / str(len(copies))))
            return change(path, *others, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        patch.setattr("fastood.detector.calibrate.write_run_page", lambda folder: None)
        assert cli(command, run, *CHANGES[command]).status == 0
    new, states = results(run), []
    for copy in copies:
        if (copy / "metrics.json").exists() and (copy / "metrics.json").read_bytes() == old[0]:
            assert (copy / "detector.json").read_bytes() == old[4]  # For a script that opens the files.
        files = sorted(copy.rglob("*"))
        states.append([old, new].index(results(copy)))
        assert sorted(copy.rglob("*")) == files  # A reader changes nothing.
        Run(copy).settle()
        assert results(copy) == [old, new][states[-1]] and not (copy / ".results").exists()
    assert states == sorted(states) and set(states) == {0, 1}
    for copy in copies[states.index(1) - 1 :][:2]:
        assert len(Detector.load(copy).predict(list(random_images(2)))) == 2


@pytest.mark.slow
def test_a_full_disk_at_any_write_leaves_the_old_results(cli, run, monkeypatch):
    words = "eval", run, "eval.scores=[msp]", "data.ood.dark=null"
    old, sync, room = results(run), os.fsync, [0]

    def filling(descriptor):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    for writes in itertools.count():
        room[0] = writes
        status, _, err = cli(*words)
        if status == 0:
            break
        assert status == 1 and f"No room to write {run}/" in err and ".results" not in err
        assert results(run) == old and not list(run.glob(".results*"))
    assert writes >= 5 and results(run) != old


@pytest.mark.parametrize(
    ("name", "content", "reader"),
    [
        ("detector.json", None, "calibrate"),
        ("detector.json", b"{", "calibrate"),
        ("model.safetensors", None, "eval"),
        ("metrics.json", None, "calibrate"),
        ("metrics.json", b'{"format": 1, "accur', "report"),
        ("metrics.json", b'{"format": 1}', "report"),
    ],
)
@pytest.mark.slow
def test_the_advice_for_a_lost_file_brings_it_back(cli, run, trained, name, content, reader):
    (run / name).unlink() if content is None else (run / name).write_bytes(content)
    status, _, err = cli(reader, run, *CHANGES["calibrate"] * (reader == "calibrate"))
    assert status == 2 and name in err
    assert cli(*shlex.split(err.rpartition(": fastood ")[2])).status == 0
    assert Run(run).metrics()["rows"] == Run(trained).metrics()["rows"]
    assert Run(run).detector() == Run(trained).detector()
    assert_same_weights(run, trained)


def test_more_epochs_for_a_finished_run_point_to_model_init(cli, run, tmp_path):
    words = "train", run / "recipe.yaml", "optim.epochs=1", "eval.scores=[msp]"
    status, _, err = cli(*words, f"output={run}")
    assert status == 2 and err.split()[-1] == f"model.init={run}"
    assert cli(*words, f"output={tmp_path}/more", err.split()[-1]).status == 0
