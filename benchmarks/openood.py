"""`fastood openood` from the files to its tables, beside the forward passes that OpenOOD makes."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.contest import Contest, Work
from benchmarks.inputs import CLASSES, Inputs
from fastood.converters.imglist import list_entries
from fastood.converters.openood_lists import BENCHMARKS, LABELLED
from fastood.models.building import build_classifier
from fastood.system.errors import InputError

SCORES = "msp,mls,ebo,gen,react,ash,scale,mds,rmds,vim,knn,fdbd,nci"
IMAGES = {
    **{"train_cifar10": 2000, "val_cifar10": 200, "test_cifar10": 400, "val_tin": 200},
    **{"test_cifar100": 200, "test_tin": 200},
    **{"test_mnist": 150, "test_svhn": 100, "test_texture": 150, "test_places365": 125},
}
# What OpenOOD at commit 3c35632 was counted to pass through its network for those scores and lists.
FORWARDED = 64_025
OPENOOD_BATCH = 200
LISTS = "data/benchmark_imglist/cifar10"


@contextmanager
def ours(download: Path, model: str, warm_up: bool) -> Iterator[Work]:
    """A new process and a new folder each time, so it starts up and converts each time."""
    checkpoint = next(download.glob("results/**/best.ckpt"))

    def work() -> int:
        with tempfile.TemporaryDirectory() as output:
            options = [
                "--benchmark",
                "cifar10",
                "--scores",
                SCORES,
                "--output",
                output,
                f"model.name={model}",
            ]
            command = [sys.executable, "-m", "fastood", "openood", download / "data", checkpoint, *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return FORWARDED

    if warm_up:  # numba compiles once on a machine.
        work()
    yield work


@contextmanager
def plain_forward(model: str, count: int) -> Iterator[Work]:
    """On one ready batch: no start-up, loading or scoring."""
    network = build_classifier(model, CLASSES, (32, 32)).to(memory_format=torch.contiguous_format).eval()
    batch = torch.randn(OPENOOD_BATCH, 3, 32, 32)
    with torch.no_grad():
        network(batch)
        yield lambda: sum(len(network(batch[: count - done])) for done in range(0, count, OPENOOD_BATCH))


def _generated(folder: Path, model: str, share: int) -> Path:
    random, roles = np.random.default_rng(0), {each.name: each.role for each in BENCHMARKS["cifar10"].lists}
    for part in (LISTS, "data/images_classic", "results"):
        (folder / part).mkdir(parents=True)
    for name, count in IMAGES.items():
        lines = []
        for at in range(count // share):
            pixels = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"data/images_classic/{name}-{at}.png")
            lines.append(f"{name}-{at}.png {at % CLASSES if roles[name] in LABELLED else -1}\n")
        (folder / LISTS / f"{name}.txt").write_text("".join(lines))
    torch.save(build_classifier(model, CLASSES, (32, 32)).state_dict(), folder / "results/best.ckpt")
    return folder


def contests(inputs: Inputs) -> Iterator[Contest]:
    if inputs.gpu:  # There, so few images would time only the start of the process.
        return
    model, share = ("small-cnn", 20) if inputs.small else ("resnet18-cifar", 1)
    if download := inputs.openood_folder:
        if any(
            len(list_entries(download / LISTS / f"{name}.txt", download)) != IMAGES[name] for name in IMAGES
        ):
            raise InputError(f"--openood: OpenOOD's passes were counted for lists of these lengths: {IMAGES}")
    else:
        download = _generated(inputs.scratch / "openood", model, share)
    name = "plain forward passes, as many as OpenOOD's"
    yield Contest(
        "OpenOOD's table of 13 scores, conversion included",
        partial(ours, download, model, not inputs.small),
        {name: partial(plain_forward, model, FORWARDED // share)},
        {name: 8},
        seconds=0,
        warm_up=0,
        rounds=1,
    )
