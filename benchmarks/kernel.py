"""The mixing kernel alone, on pixels that are already on the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torchvision.transforms import v2

from benchmarks.contest import Contest, Work
from benchmarks.inputs import CLASSES, MEAN, STD, Inputs
from fastood import Recipe
from fastood.beton.reader import Beton
from fastood.data.batches import TrainingBatches
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.kernels import rows as col
from fastood.kernels.mixer import Mixer
from fastood.system.host import best_device
from fastood.system.ranks import Ranks


def _first_step(recipe: Recipe) -> tuple[Mixer, Tensor, Tensor]:
    splits, views = Splits(recipe.data, 0), list(recipe.method.views())
    batches = TrainingBatches(splits, views, recipe.optim.batch_size, Sources(best_device()), Ranks())
    plan = batches.sampler.plan(0)
    rows = torch.from_numpy(plan.rows[: plan.bounds[1]]).to(best_device())
    return batches.mixer, rows, batches.sources[0].pack


@contextmanager
def ours(recipe: Recipe) -> Iterator[Work]:
    mixer, rows, pixels = _first_step(recipe)
    yield lambda: len(mixer(rows, pixels, pixels)[0])


@contextmanager
def torch_operations(recipe: Recipe) -> Iterator[Work]:
    """The same rows: gather, crop, flip, mix and normalise, each over the whole batch at once."""
    mixer, rows, pack = _first_step(recipe)
    beton, side, device = Beton(recipe.data.train), mixer.shape[0], pack.device
    pixels = pack[-beton.decoded_bytes :].view(len(beton), *beton.shapes[0].tolist(), 3)
    scale, shift = (
        1 / (255 * torch.tensor(STD, device=device)),
        -(torch.tensor(MEAN) / torch.tensor(STD)).to(device),
    )
    windows, line = (
        pixels.unfold(1, side, 1).unfold(2, side, 1).movedim(3, 5),
        torch.arange(side, device=device),
    )
    rows = rows.long()
    lam = torch.rand(len(rows), 1, 1, 1, device=device)

    def cropped(draws: Tensor) -> Tensor:
        crops = windows[draws[:, col.INDEX], draws[:, col.TOP], draws[:, col.LEFT]]
        return torch.where(draws[:, col.FLIP, None, None, None] != 0, crops.flip(2), crops)

    def within(start: int, stop: int) -> Tensor:
        return (line >= rows[:, start, None]) & (line < rows[:, stop, None])

    def work() -> int:
        anchors, partners = cropped(rows), cropped(rows[:, col.PARTNER :])
        if recipe.method.mix == "cut":
            box = (
                within(col.BOX_TOP, col.BOX_BOTTOM)[:, :, None] & within(col.BOX_LEFT, col.BOX_RIGHT)[:, None]
            )
            mixed = torch.where(box[..., None], partners, anchors).float()
        else:
            mixed = partners.float().lerp_(anchors.float(), lam)
        return len(mixed.mul_(scale).add_(shift))

    yield work


@contextmanager
def torchvision_mix(recipe: Recipe) -> Iterator[Work]:
    """Only the mixing, of a batch that is already cropped, flipped and normalised."""
    side, count, device = recipe.data.augment.crop, recipe.optim.batch_size, best_device()
    images, labels = (
        torch.randn(count, 3, side, side, device=device),
        torch.randint(CLASSES, (count,), device=device),
    )
    mix = (v2.CutMix if recipe.method.mix == "cut" else v2.MixUp)(num_classes=CLASSES)
    yield lambda: len(mix(images, labels)[0])


@contextmanager
def copy(recipe: Recipe) -> Iterator[Work]:
    """Moves the bytes that the kernel must, at the copy rate of a buffer too large for any cache."""
    side, read_bytes = recipe.data.augment.crop, 1 if recipe.method.mix == "cut" else 2
    traffic = 3 * side * side * (read_bytes + 4)
    count = (16 if side < 100 else 512) * 2**20 // traffic
    source = torch.ones(count * traffic // 2, dtype=torch.uint8, device=best_device())
    destination = torch.empty_like(source)
    yield lambda: (destination.copy_(source), count)[1]


def contests(inputs: Inputs) -> Iterator[Contest]:
    for mix, name in (("linear", "MixUp"), ("cut", "CutMix")):
        recipe = inputs.photo_recipe("resident", name="inter_mixup", mix=mix, lambda_per="sample")
        plain = recipe.data.augment.model_copy(update={"brightness": 0, "saturation": 0})
        # The rows of a TernaryMixOE step at the paper's batch of 20.
        changes = {"data": recipe.data.model_copy(update={"augment": plain})}
        recipe = recipe.model_copy(
            update=changes | {"optim": recipe.optim.model_copy(update={"batch_size": 60})}
        )
        baselines = {
            "torch operations": partial(torch_operations, recipe),
            f"torchvision {name}, mixing only": partial(torchvision_mix, recipe),
            "a copy of as many bytes": partial(copy, recipe),
        }
        targets = {"torch operations": 5, "a copy of as many bytes": 0.6} if inputs.gpu else {}
        yield Contest(
            f"448 px kernel, {mix}, 60 rows", partial(ours, recipe), baselines, targets, seconds=0.4
        )
