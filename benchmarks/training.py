"""The training step, beside its ceiling and beside the script that a user would write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from benchmarks.contest import Contest, Work
from benchmarks.inputs import Inputs
from benchmarks.plain_data import Cifar, endless
from fastood import Recipe
from fastood.models.building import build_classifier
from fastood.runs.migrate import PAPERS_MIXOE
from fastood.system.host import best_device, has_fast_bfloat16, own_cores, reusing_heap, tuned_for_speed
from fastood.system.linux import own_process
from fastood.training.bench import Workbench

PLAIN_WORKERS = 2  # What the usual CIFAR scripts set.


@contextmanager
def ours(recipe: Recipe, cached: bool) -> Iterator[Work | tuple[Work, Callable[[], None]]]:
    with own_process(), tuned_for_speed(None), reusing_heap(best_device()):
        bench = Workbench(recipe)
        yield bench.ceiling if cached else (bench.real_step, bench.drain)


@contextmanager
def script(recipe: Recipe, tuned: bool) -> Iterator[Work]:
    """Tuned: a worker a core, channels-last, no read-back; on a GPU also pinned memory and bfloat16."""
    device, intra_class = best_device(), recipe.method.name == "intra_mixup"
    on_gpu, layout = device.type == "cuda", torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    options = {"num_workers": own_cores(), "persistent_workers": True, "pin_memory": on_gpu} if tuned else {}
    loader = partial(
        DataLoader,
        batch_size=recipe.optim.batch_size,
        shuffle=True,
        **{"num_workers": PLAIN_WORKERS} | options,
    )
    known = Cifar(recipe.data.train, classmates=intra_class)
    batches, outliers = endless(loader(known)), endless(loader(known))
    classes = len(known.by_class)
    network = build_classifier(recipe.model.name, classes, (32, 32)).to(device, memory_format=layout)
    optimizer = torch.optim.SGD(network.parameters(), 1e-9, momentum=0.9, weight_decay=5e-4)

    def load(source: Iterator[list[Tensor]]) -> list[Tensor]:
        tensors = (each.to(device, non_blocking=tuned) for each in next(source))
        return [each.contiguous(memory_format=layout) if each.ndim == 4 else each for each in tensors]

    def plain_loss() -> tuple[Tensor, int]:
        images, labels = load(batches)
        return F.cross_entropy(network(images), labels), len(images)

    def intra_class_loss() -> tuple[Tensor, int]:
        images, partners, labels = load(batches)
        lam = np.random.beta(1, 1)
        return F.cross_entropy(network(lam * images + (1 - lam) * partners), labels), len(images)

    def ternary_loss() -> tuple[Tensor, int]:
        (images, labels), (others, _) = load(batches), load(outliers)
        one_hot, order = F.one_hot(labels, classes).float(), torch.randperm(len(images), device=device)
        loss = F.cross_entropy(network(images), labels)
        others = others.repeat(2, 1, 1, 1) if len(others) < len(images) else others
        for partners, target in ((others[: len(images)], 1 / classes), (images[order], one_hot[order])):
            mixed, lam = _cut_mix(images, partners)
            loss = loss + 5 * F.cross_entropy(network(mixed), lam * one_hot + (1 - lam) * target)
        return loss, 3 * len(images)

    losses = {"erm": plain_loss, "intra_mixup": intra_class_loss, "ternary_mixoe": ternary_loss}

    def step() -> int:
        with torch.autocast(device.type, torch.bfloat16, enabled=tuned and on_gpu):
            loss, rows = losses[recipe.method.name]()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not tuned:
            loss.item()  # For the running mean that such scripts print.
        return rows

    yield step


def _cut_mix(images: Tensor, partners: Tensor) -> tuple[Tensor, float]:
    side = images.shape[-1]
    half, centre = int(side * np.sqrt(1 - np.random.beta(2, 2))) // 2, np.random.randint(side, size=2)
    (top, left), (bottom, right) = (centre - half).clip(0, side), (centre + half).clip(0, side)
    mixed = images.clone()
    mixed[..., top:bottom, left:right] = partners[..., top:bottom, left:right]
    return mixed, 1 - (bottom - top) * (right - left) / side**2


def _with_method(recipe: Recipe, **keys: object) -> Recipe:
    return recipe.model_copy(update={"method": recipe.method.model_copy(update=keys)})


def _passes_contests(inputs: Inputs) -> Iterator[Contest]:
    for model, batch_size in (("resnet18", 20), ("small-cnn", 128)):
        recipe = inputs.cifar_recipe("ternary_mixoe", batch_size, model)
        apart = {"method.passes=each": partial(ours, _with_method(recipe, passes="each"), cached=False)}
        title = f"Training {model}, ternary_mixoe in one pass, batch {batch_size}"
        yield Contest(title, partial(ours, recipe, cached=False), apart, {}, warm_up=4 if inputs.gpu else 1)


def contests(inputs: Inputs) -> Iterator[Contest]:
    for model in ("resnet18-cifar", "small-cnn"):
        for method in ("intra_mixup", "ternary_mixoe"):
            if (inputs.gpu or inputs.small) and (model, method) != ("resnet18-cifar", "intra_mixup"):
                continue  # On a GPU each case costs a compilation.
            recipe = inputs.cifar_recipe(method, 128, model)
            if method == "ternary_mixoe":  # As the scripts have it.
                recipe = _with_method(recipe, **PAPERS_MIXOE)
            baselines = {
                "one cached batch": partial(ours, recipe, cached=True),
                "plain script": partial(script, recipe, tuned=False),
                "tuned script": partial(script, recipe, tuned=True),
            }
            title, real = f"Training {model}, {method}, batch 128", partial(ours, recipe, cached=False)
            targets = {"one cached batch": 0.95}
            if model == "resnet18-cifar":
                targets["plain script"] = 3 if inputs.gpu else 1.25
            yield Contest(title, real, baselines, targets, warm_up=4 if inputs.gpu else 1)
    if not inputs.small:
        yield from _passes_contests(inputs)
    if inputs.gpu or inputs.small:
        recipe = _with_method(inputs.photo_recipe(model="resnet50", name="ternary_mixoe"), **PAPERS_MIXOE)
        baselines = {"one cached batch": partial(ours, recipe, cached=True)}
        title, real = (
            "Training resnet50, 448 px, ternary_mixoe, streamed",
            partial(ours, recipe, cached=False),
        )
        yield Contest(title, real, baselines, {"one cached batch": 0.9}, seconds=4, warm_up=4)
    else:
        yield from _runtime_contests(inputs)


def _runtime_contests(inputs: Inputs) -> Iterator[Contest]:
    """What is optional on a CPU, and the default on a GPU."""
    options: dict[str, dict[str, object]] = {"runtime.compile": {"compile": True}}
    if has_fast_bfloat16():
        options["bfloat16"] = {"precision": "bfloat16"}
        options["runtime.compile and bfloat16"] = {"compile": True, "precision": "bfloat16"}
    for model in ("resnet18-cifar", "small-cnn"):
        recipe = inputs.cifar_recipe("intra_mixup", 128, model)
        for name, changes in options.items():
            changed = recipe.model_copy(update={"runtime": recipe.runtime.model_copy(update=changes)})
            baselines = {"fastood's defaults": partial(ours, recipe, cached=False)}
            yield Contest(f"Training {model} with {name}", partial(ours, changed, cached=False), baselines)
