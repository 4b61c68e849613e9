"""`python -m benchmarks.airbench TRAIN.beton TEST.beton`: the baseline of the time to accuracy.

This is a plain torch script with the network and the settings that Keller Jordan published as
`airbench94_muon.py`, for which he reports 94.01% with six views of each test image. fastood only reads the
pixels for it, unless it is `--lent` fastood's kernels. It prints its figures as JSON.
"""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.inputs import read_all
from fastood.models.cpu_layers import CpuLayers
from fastood.models.fast_cnn import FastCnn, PooledConvolution
from fastood.system.host import best_device, has_fast_bfloat16
from fastood.system.linux import keeping_freed_memory, own_process

EPOCHS, BIAS_EPOCHS, BATCH_SIZE, SHIFT, SMOOTHING = 8, 3, 2000, 2, 0.2
WIDTHS = 24, 64, 256, 256
FILTER_RATE, BIAS_RATE, HEAD_RATE, DECAY = 0.24, 0.053, 0.67, 2e-6 * BATCH_SIZE
FILTER_MOMENTUM, SGD_MOMENTUM = 0.6, 0.85
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
WHITENING_IMAGES = 5000


class Network(nn.Module):
    def __init__(self, classes: int, lent: bool) -> None:
        super().__init__()
        self.whitening = nn.Conv2d(3, WIDTHS[0], 2)
        self.whitening.weight.requires_grad_(False)
        layers: list[nn.Module] = [nn.GELU()]
        for inputs, outputs in pairwise(WIDTHS):
            if lent:
                layers.append(_convolution(PooledConvolution, inputs, outputs))
            else:
                layers += [_convolution(nn.Conv2d, inputs, outputs), nn.MaxPool2d(2)]
            layers += [_norm(outputs), nn.GELU()]
            layers += [_convolution(nn.Conv2d, outputs, outputs), _norm(outputs), nn.GELU()]
        self.body = (FastCnn if lent else nn.Sequential)(*layers, nn.MaxPool2d(3), nn.Flatten())
        self.kernels = CpuLayers(fuses=True) if lent else nullcontext()
        self.head = nn.Linear(WIDTHS[-1], classes, bias=False)
        self.head.weight.data /= self.head.weight.data.std()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.whitening(images))) / WIDTHS[-1]

    def whiten(self, images: Tensor) -> None:
        patches = F.unfold(images.float(), 2).mT.flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + 5e-4).sqrt()).T.reshape(-1, 3, 2, 2)
        self.whitening.weight.data.copy_(torch.cat([filters, -filters]))


def _convolution(kind: type[nn.Conv2d], inputs: int, outputs: int) -> nn.Module:
    layer = kind(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def _norm(channels: int) -> nn.Module:
    layer = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad_(False)
    return layer


def newton_schulz(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """For a matrix that is wider than it is high, as all of this network's are."""
    matrix = matrix.to(dtype)
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.7750 * gram) @ matrix
    return matrix


def batches(padded: Tensor, labels: Tensor, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Shifted images, which are all mirrored in odd epochs. `padded` is [N, H, W, 3]."""
    side, device = padded.shape[1] - 2 * SHIFT, padded.device
    windows = (padded.flip(2) if epoch % 2 else padded).unfold(1, side, 1).unfold(2, side, 1)
    top, left = torch.randint(2 * SHIFT + 1, (2, len(padded)), device=device)
    order = torch.randperm(len(padded), device=device)
    size = min(BATCH_SIZE, len(order))
    for chosen in order[: len(order) // size * size].split(size):
        images = windows[chosen, top[chosen], left[chosen]]
        yield images.contiguous(memory_format=torch.channels_last), labels[chosen]


def train(network: Network, images: Tensor, labels: Tensor, epochs: int) -> None:
    on_gpu = images.device.type == "cuda"
    network.whiten(images[:WHITENING_IMAGES])
    flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    padded = F.pad(torch.where(flipped, images.flip(3), images), [SHIFT] * 4, "reflect").permute(0, 2, 3, 1)
    filters = [each for each in network.body.parameters() if each.ndim == 4]
    velocities = [torch.zeros_like(each) for each in filters]
    biases = [each for each in network.body.parameters() if each.ndim == 1 and each.requires_grad]
    groups = [
        ([network.whitening.bias], BIAS_RATE, BIAS_EPOCHS / EPOCHS),
        (biases, BIAS_RATE, 1),
        ([network.head.weight], HEAD_RATE, 1),
    ]
    sgd = torch.optim.SGD(
        [{"params": own, "weight_decay": DECAY / rate} for own, rate, _ in groups],
        momentum=SGD_MOMENTUM,
        nesterov=True,
        fused=True,
    )
    # On a CPU the compiled step takes 1.08 times as long as the plain one.
    forward = torch.compile(network, mode="max-autotune", disable=not on_gpu)
    orthogonalise = torch.compile(newton_schulz, dynamic=False, disable=not on_gpu)
    in_bfloat16 = on_gpu or has_fast_bfloat16()
    step, steps = 0, epochs * max(1, len(images) // BATCH_SIZE)
    for epoch in range(epochs):
        for inputs, targets in batches(padded, labels, epoch):
            done = step / steps
            network.whitening.bias.requires_grad_(done < BIAS_EPOCHS / EPOCHS)
            with torch.autocast("cpu", enabled=in_bfloat16 and not on_gpu), network.kernels:
                loss = F.cross_entropy(forward(inputs), targets, reduction="sum", label_smoothing=SMOOTHING)
            loss.backward()
            for group, (_, rate, share) in zip(sgd.param_groups, groups, strict=True):
                group["lr"] = rate * max(0, 1 - done / share)
            sgd.step()
            with torch.no_grad():
                for weights, velocity in zip(filters, velocities, strict=True):
                    velocity.mul_(FILTER_MOMENTUM).add_(weights.grad)
                    direction = weights.grad.add(velocity, alpha=FILTER_MOMENTUM).flatten(1)
                    update = orthogonalise(direction, torch.bfloat16 if in_bfloat16 else torch.float32)
                    weights.mul_(len(weights) ** 0.5 / weights.norm())
                    weights.sub_(update.view(weights.shape), alpha=FILTER_RATE * (1 - done))
            network.zero_grad()
            step += 1


@torch.no_grad()
def accuracies(network: Network, images: Tensor, labels: Tensor) -> dict[str, float]:
    """Of each image as it is; with its mirror image; and with both of them also shifted along a diagonal."""

    def logits(views: Tensor) -> Tensor:
        return torch.cat([network(part) for part in views.split(250)]).float()

    network.eval()
    padded = F.pad(images, [1] * 4, "reflect")
    plain = logits(images)
    mirrored = plain + logits(images.flip(3))
    shifted = [padded[:, :, :-2, :-2], padded[:, :, 2:, 2:]]
    six = mirrored + sum(logits(each) + logits(each.flip(3)) for each in shifted) / 2
    found = {"accuracy": plain, "accuracy_of_two_views": mirrored, "accuracy_of_six_views": six}
    return {name: (each.argmax(1) == labels).float().mean().item() for name, each in found.items()}


def read(beton: Path, device: torch.device) -> tuple[Tensor, Tensor]:
    pixels, labels = read_all(beton)
    images = (torch.from_numpy(pixels).to(device) / 255 - torch.tensor(MEAN, device=device)) / torch.tensor(
        STD, device=device
    )
    images = images.half() if device.type == "cuda" else images
    return images.permute(0, 3, 1, 2), torch.from_numpy(labels).long().to(device)


def new_network(classes: int, device: torch.device, lent: bool) -> Network:
    network = Network(classes, lent).to(device, memory_format=torch.channels_last)
    for layer in network.modules():
        if device.type == "cuda" and isinstance(layer, nn.Conv2d | nn.Linear):
            layer.half()
    return network


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.airbench", description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lent", action="store_true", help="lend it fastood's kernels for the CPU")
    options = parser.parse_args()
    device = best_device()
    torch.backends.cudnn.benchmark = True
    images, labels = read(options.train, device)
    classes = int(labels.max()) + 1
    with ExitStack() as context:
        # It gets the tuning of the heap that fastood gives itself.
        context.enter_context(own_process())
        context.enter_context(keeping_freed_memory())
        # As published, compiling and warming up are not timed, and the warm network is used again.
        network, steps = new_network(classes, device, options.lent), 12 if device.type == "cuda" else 1
        train(network, images[:BATCH_SIZE], labels[:BATCH_SIZE], steps)
        torch.manual_seed(options.seed)
        network.load_state_dict(new_network(classes, device, options.lent).state_dict())
        torch.get_device_module(device).synchronize()
        began, began_on_cpu = time.perf_counter(), time.process_time()
        train(network, images, labels, EPOCHS)
        torch.get_device_module(device).synchronize()
        seconds = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - began_on_cpu}
        with network.kernels:
            print(json.dumps(seconds | accuracies(network, *read(options.test, device))))


if __name__ == "__main__":
    main()
