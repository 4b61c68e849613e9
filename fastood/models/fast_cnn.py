"""`fast-cnn`: a network for small images that learns from little arithmetic.

The ideas are Keller Jordan's (arXiv 2404.00498): whiten the patches first, pool early, start each
convolution as the identity, and let BatchNorm learn only a shift.
"""

from torch import nn

WIDTHS = 64, 128, 128


def fast_cnn() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 24, 2), nn.GELU()]
    for inputs, outputs in zip((24, *WIDTHS), WIDTHS, strict=False):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(outputs), nn.GELU()]
        layers += [nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
