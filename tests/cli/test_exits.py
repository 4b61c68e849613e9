"""Faults of the machine end in one short message, and leave nothing half written."""

import errno
import os
import signal
import threading

import numpy as np
import pytest
import torch
from numba.core.caching import CacheImpl
from PIL import Image
from tensorboard.summary.writer.record_writer import RecordWriter

from fastood.converters import workers
from fastood.converters.encoding import Encoder
from fastood.system.jit import cached_jit
from fastood.training.step import Stepper


@pytest.fixture
def train(cli, data, tmp_path):
    settings = f"output={tmp_path}/run", "optim.epochs=1", "eval.scores=[msp]"
    return lambda *overrides: cli("train", data / "recipe.yaml", *settings, *overrides)


@pytest.fixture
def convert(cli, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "images/a.png")
    return lambda: cli("convert", "folder", tmp_path / "images", tmp_path / "out.beton")


def test_a_full_disk_in_tensorboards_thread_names_its_folder(train, tmp_path, monkeypatch):
    def full(writer, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RecordWriter, "write", full)
    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)  # pytest's would hide a traceback.
    status, _, err = train()
    assert status == 1 and f"No room to write {tmp_path}/run/tensorboard" in err and "Traceback" not in err


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert cached_jit()(lambda number: number + 1)(1) == 2


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_memory_running_out_names_the_keys_to_lower(train, monkeypatch, allocate):
    monkeypatch.setattr(Stepper, "backward", lambda *_, **__: allocate(1 << 56))
    status, _, err = train()
    assert status == 1 and "Memory ran out. Lower optim.batch_size" in err


def test_a_huge_checkpoint_interval_saves_only_at_the_end(train, tmp_path):
    assert train("checkpoint.every=1e308", "checkpoint.keep=9", "optim.epochs=2").status == 0
    assert len(list((tmp_path / "run/checkpoints").iterdir())) == 1


def test_a_working_directory_that_is_not_utf8_is_refused_first(train, tmp_path, monkeypatch):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    monkeypatch.chdir(folder)
    status, _, err = train("output=run")
    assert status == 2 and "is not UTF-8" in err and not list(folder.iterdir())
    assert train().status == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_no_partial_beton(convert, tmp_path, monkeypatch, number):
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the signal is ignored, as under nohup")
    monkeypatch.setattr(Encoder, "encode", lambda *_: signal.raise_signal(number))
    assert convert().status == 128 + number
    assert [path.name for path in tmp_path.iterdir()] == ["images"]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 1), (signal.SIGINT, 0)])
def test_a_killed_worker_is_reported_and_an_interrupted_one_goes_on(
    convert, tmp_path, monkeypatch, number, status
):
    submit = workers.ProcessPoolExecutor.submit

    def signalling(pool, *work):
        future = submit(pool, *work)
        for process in list(pool._processes):
            os.kill(process, number)
        return future

    monkeypatch.setattr(workers, "MIN_POOLED", 0)
    monkeypatch.setattr(workers, "cpu_count", lambda: 2)
    monkeypatch.setattr(workers.ProcessPoolExecutor, "submit", signalling)
    outcome = convert()
    assert outcome.status == status and ("A worker process was killed" in outcome.err) == bool(status)
    assert len(list(tmp_path.iterdir())) == 2 - status
