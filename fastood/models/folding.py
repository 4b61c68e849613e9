"""A faster copy of a classifier for scoring: BatchNorm folded into the convolutions, channels-last."""

from contextlib import suppress

import torch
from torch import Tensor

from fastood.models.classifier import Classifier
from fastood.system.copying import copy_of
from fastood.system.preparation import Shape

# Relative to the largest feature. TF32 convolutions differ by about 1e-3 between two equal networks.
TOLERANCE = {"cpu": 1e-4, "cuda": 5e-3}


def for_scoring(classifier: Classifier, shape: Shape, device: torch.device) -> Classifier:
    """Folds only if the features stay the same. `classifier` itself is left as it is."""
    plain = copy_of(classifier).to(device, torch.float32).eval().requires_grad_(False)
    probe = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0)).to(device)
    with torch.no_grad(), suppress(Exception):  # Tracing fails in many ways; such a model is left unfolded.
        from torch.fx.experimental.optimization import fuse

        folded = fuse(plain.backbone).eval().requires_grad_(False)
        if _same(folded(probe), plain.backbone(probe)):
            plain.backbone = folded
    return plain.placed_on(device)


def _same(new: Tensor, old: Tensor) -> bool:
    return bool((new - old).abs().max() <= TOLERANCE[old.device.type] * old.abs().max())
