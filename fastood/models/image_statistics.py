"""An input's colours and texture in a few numbers. They show what a network has learnt to ignore."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

SCALES = 3  # Of edges: between neighbouring pixels, and at a half and a quarter of the size.
# Added before the logarithms, so that a flat image has finite ones.
LEAST_DEVIATION, LEAST_EDGE = 0.02, 0.01


def image_statistics(images: Tensor) -> Tensor:
    """[N, S], of normalised images [N, 3, H, W].

    They are each channel's mean and log deviation, and the log of the mean step between neighbours, down and
    across, at each scale that the image has room for. Those steps are of brightness and, at the last scale,
    of two colour differences too. Finer colour would tell a JPEG in a beton from its own source.
    """
    images = images.detach().contiguous()
    means = images.mean((2, 3), keepdim=True)
    deviations = (images - means).square().mean((2, 3)).sqrt()
    parts = [means.flatten(1), (deviations + LEAST_DEVIATION).log()]
    side = min(images.shape[2:])
    for scale in range(SCALES):
        if side < 2 << scale:
            break
        if scale:
            images = avg_pool2d(images, 2)
        red, green, blue = images.split(1, 1)
        planes = (red + green + blue) / 3
        if scale == SCALES - 1:
            planes = torch.cat([planes, red - blue, green - (red + blue) / 2], 1)
        for steps in (planes[:, :, 1:] - planes[:, :, :-1], planes[..., 1:] - planes[..., :-1]):
            parts.append((steps.abs().mean((2, 3)) + LEAST_EDGE).log())
    return torch.cat(parts, 1)
