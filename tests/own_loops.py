"""A user's own loops around a loader. Under torchrun it runs each, and writes down what every rank saw."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import fastood
from tests.support import SIDE


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE * SIDE, 3))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()
        self.trained = []
        self.validated = []

    def training_step(self, batch):
        images, labels = batch
        self.trained.append(batch.indices.tolist())
        loss = nn.functional.cross_entropy(self.network(images), labels)
        self.log("loss", loss, on_epoch=True)  # For this, Lightning works out the batch's size.
        return loss

    def validation_step(self, batch):
        self.validated.append(batch.indices.tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def trainer(folder, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)


def train(model, optimizer, loader, backward):
    seen = []
    for _ in range(2):
        for batch in loader:
            images, labels = batch
            optimizer.zero_grad()
            backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            seen.append(batch.indices.tolist())
    return seen


def main(beton, folder):
    seen = {}
    # As in a user's script, these are made before any library has joined the processes.
    loaders = [fastood.Loader(beton, batch_size=4) for _ in range(4)]

    checkpoints = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    whole, resumed = Recorder(), Recorder()
    options = {"max_epochs": 2, "devices": 2, "strategy": "ddp"}
    trainer(folder, callbacks=[checkpoints], **options).fit(whole, loaders[0])
    trainer(folder, **options).fit(resumed, loaders[1], ckpt_path=folder / "step=1.ckpt")
    seen["lightning"] = whole.trained
    seen["lightning resumed"] = whole.trained[:1] + resumed.trained

    model = DistributedDataParallel(network())
    seen["torch"] = train(model, torch.optim.SGD(model.parameters()), loaders[2], torch.Tensor.backward)

    accelerator = Accelerator(cpu=True)
    model = network()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loaders[3])
    accelerator.register_for_checkpointing(loader)
    next(iter(loader))
    accelerator.save_state(folder / "state")
    accelerator.wait_for_everyone()
    loader.set_epoch(0)
    seen["accelerate"] = train(model, optimizer, loader, accelerator.backward)
    accelerator.load_state(folder / "state")
    seen["accelerate resumed"] = seen["accelerate"][:1] + train(
        model, optimizer, loader, accelerator.backward
    )
    loader.set_epoch(0)
    seen["gathered"] = [
        accelerator.gather_for_metrics(batch.indices.tolist(), use_gather_object=True) for batch in loader
    ]

    (folder / f"rank-{os.environ['RANK']}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
