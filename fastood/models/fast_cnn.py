"""`fast-cnn`: a network for small images that learns from little arithmetic.

The ideas are Keller Jordan's (arXiv 2404.00498): whiten the patches first, pool early, start each
convolution as the identity, and let BatchNorm learn only a shift.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function_variadic

from fastood.system.errors import InputError

WIDTHS = 64, 128, 256
MOST_PAIRS, MOST_CHANNELS = 8, 4096
PATCH = 2
LEAST_VARIANCE = 5e-4  # Added to each direction's, so that whitening does not blow up mere rounding.


def fast_cnn(widths: Sequence[int] = WIDTHS) -> nn.Module:
    """A pair of convolutions for each of `widths`, which are their numbers of channels."""
    if not (isinstance(widths, Sequence) and 0 < len(widths) <= MOST_PAIRS and all(map(_is_width, widths))):
        raise InputError(
            f"model.options.widths should list 1 to {MOST_PAIRS} numbers of channels, each at most "
            f"{MOST_CHANNELS:,}, as in {list(WIDTHS)}."
        )
    layers: list[nn.Module] = [whitening := Whitening(), nn.GELU()]
    for inputs, outputs in pairwise([whitening.out_channels, *widths]):
        layers += [_convolution(PooledConvolution, inputs, outputs), _shifted_norm(outputs), nn.GELU()]
        layers += [_convolution(nn.Conv2d, outputs, outputs), _shifted_norm(outputs), nn.GELU()]
    return FastCnn(*layers, LargestValues())


def _is_width(value: object) -> bool:
    return type(value) is int and 0 < value <= MOST_CHANNELS


class FastCnn(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if layer.training and type(layer) is nn.BatchNorm2d and layers:
                maps = normalise_and_activate(maps, layer, layers.pop(0))
            else:
                maps = layer(maps)
        return maps


def normalise_and_activate(maps: Tensor, norm: nn.Module, activation: nn.Module) -> Tensor:
    """One function, which training may replace by one that never stores the normalised map."""
    if has_torch_function_variadic(maps):
        return handle_torch_function(normalise_and_activate, (maps,), maps, norm, activation)
    return activation(norm(maps))


class Whitening(nn.Conv2d):
    """Each patch along its principal directions, at unit variance, and the negatives. It is never trained."""

    fitted: Tensor

    def __init__(self) -> None:
        super().__init__(3, 2 * 3 * PATCH**2, PATCH, bias=False)
        self.requires_grad_(False)
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, batches: Iterable[Tensor]) -> None:
        products, count = self.weight.new_zeros(3 * PATCH**2, 3 * PATCH**2, dtype=torch.float64), 0
        for images in batches:
            patches = F.unfold(images, PATCH).mT.flatten(0, 1).double()
            products, count = products + patches.T @ patches, count + len(patches)
        variances, directions = torch.linalg.eigh(products.cpu() / count)  # A GPU's solver is slow to load.
        # A direction's sign is the library's whim, and the weights should not be.
        directions = directions * directions[0].sign().where(directions[0] != 0, 1)
        filters = (directions / (variances + LEAST_VARIANCE).sqrt()).T.flip(0)
        self.weight.copy_(torch.cat([filters, -filters]).reshape(self.weight.shape))
        self.fitted.fill_(True)


class PooledConvolution(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return convolve_and_pool(maps, self.weight)


def convolve_and_pool(maps: Tensor, filters: Tensor) -> Tensor:
    """One function, which training may replace by one that never stores the larger map."""
    if has_torch_function_variadic(maps, filters):
        return handle_torch_function(convolve_and_pool, (maps, filters), maps, filters)
    # With nn.Conv2d's arguments: a compiled pass comes here, and training can then replace the convolution.
    return F.max_pool2d(F.conv2d(maps, filters, None, (1, 1), (1, 1), (1, 1), 1), 2)


class LargestValues(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(2).max(2).values


def _convolution(kind: type[nn.Conv2d], inputs: int, outputs: int) -> nn.Module:
    layer = kind(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])  # Its first outputs begin as copies of its inputs.
    return layer


def _shifted_norm(channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(channels, momentum=0.4)  # In so few steps, older statistics are stale.
    norm.weight.requires_grad_(False)
    return norm
