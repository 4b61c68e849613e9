"""The loader in Lightning, and in two processes under Lightning, plain PyTorch and accelerate."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import fastood
from tests.own_loops import Recorder, trainer
from tests.support import ROOT, random_images, write_images

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
COUNT = 17  # With batches of 4, one image is left over, also for two processes.


@pytest.fixture(scope="module")
def beton(tmp_path_factory):
    path = tmp_path_factory.mktemp("loops") / "train.beton"
    return write_images(path, random_images(COUNT), np.arange(COUNT) % 3, [("a",), ("b",), ("c",)])


def loaders(beton):
    return fastood.Loader(beton, batch_size=4), fastood.Loader(beton, batch_size=4, shuffle=False)


def epochs_of(beton, count, steps=None):
    loader = fastood.Loader(beton, batch_size=4)
    return [batch.indices.tolist() for epoch in range(count) for batch in list(loader.epoch(epoch))[:steps]]


@pytest.mark.parametrize(
    "options",
    [{}, {"limit_train_batches": 2}, {"precision": "64-true"}, {"reload_dataloaders_every_n_epochs": 1}],
)
def test_lightning_trains_on_each_epoch_in_turn(beton, tmp_path, options):
    model = Recorder()
    trainer(tmp_path, max_epochs=3, **options).fit(model, *loaders(beton))
    assert model.trained == epochs_of(beton, 3, options.get("limit_train_batches"))


def test_lightning_validates_on_every_image_after_its_sanity_check(beton, tmp_path):
    model = Recorder()
    trainer(tmp_path, max_epochs=2, num_sanity_val_steps=2).fit(model, *loaders(beton))
    assert np.concatenate(model.validated).tolist() == [*range(8), *range(COUNT), *range(COUNT)]


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize(
    ("step", "saving"),
    [(7, {"every_n_train_steps": 7}), (5, {"every_n_train_steps": 5}), (5, {"every_n_epochs": 1})],
    ids=["midway", "at the last batch", "after the epoch"],
)
def test_lightning_resumes_at_the_next_batch(beton, tmp_path, step, saving, validates):
    checkpoints = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving)
    trainer(tmp_path, max_epochs=2, callbacks=[checkpoints]).fit(Recorder(), *loaders(beton)[: 1 + validates])
    model = Recorder()
    path = tmp_path / f"step={step}.ckpt"
    trainer(tmp_path, max_epochs=3).fit(model, *loaders(beton)[: 1 + validates], ckpt_path=path)
    assert model.trained == epochs_of(beton, 3)[step:]


@pytest.fixture(scope="module")
def seen_by_ranks(beton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    address = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    settings = {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*launcher, *address, "-m", "tests.own_loops", beton, folder],
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loop", ["torch", "accelerate", "accelerate resumed", "lightning", "lightning resumed"]
)
def test_two_processes_share_each_step_of_each_epoch(beton, seen_by_ranks, loop):
    steps = [first + second for first, second in zip(*(seen[loop] for seen in seen_by_ranks), strict=True)]
    order = np.concatenate(epochs_of(beton, 2)).tolist()
    assert steps == [order[:8], order[8:17], order[17:25], order[25:]]


@pytest.mark.slow
def test_accelerate_gathers_each_image_once_from_uneven_shares(seen_by_ranks):
    assert sorted(np.concatenate(seen_by_ranks[0]["gathered"])) == list(range(COUNT))
