"""Every network is a backbone that gives features, and a linear head."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from fastood.models.blocks import freeze_all_but
from fastood.system.errors import InputError
from fastood.system.preparation import Shape

CHUNK_LOGITS = 1 << 22
TINY = 1e-7  # Added to a length before dividing by it.


def trial_images(shape: Shape, count: int = 2) -> Tensor:
    """The same random input each time, on which to try a network. It takes none of the caller's draws."""
    return torch.randn(count, 3, *shape, generator=torch.Generator().manual_seed(0))


def main_output(outputs: Any, width: int) -> Tensor:
    """Of a network that adds auxiliary outputs in training, as GoogLeNet does, the head's input."""
    members = outputs.values() if isinstance(outputs, dict) else outputs
    for each in members:
        if isinstance(each, Tensor) and each.shape[1:] == (width,):
            return each
    raise InputError(
        "In training, none of the model's outputs is that of its last nn.Linear. Return that first."
    )


class Classifier(nn.Module):
    """Normalised images [N, 3, H, W] to logits [N, K]."""

    def __init__(self, backbone: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        # Channels-last is faster, but a network that calls `view` on its maps cannot take it.
        self.channels_last = True
        # If set, the class is read from features of this length. Scores get them as they are.
        self.feature_length: float | None = None
        self.frozen = False
        self._frozen_norms: list[str] = []
        self.may_skip_layers = False  # Of a network that others wrote, a step may leave a parameter unused.
        self.replayable = False  # Whether every pass is known to launch the same kernels.
        self.cut_at: Shape | None = None  # The input with which a whole network was cut before its head.

    @property
    def device(self) -> torch.device:
        return next(self.head.parameters()).device

    def freeze(self) -> None:
        """Keep the backbone as it is, with its BatchNorm statistics."""
        self.frozen = True
        self.backbone.requires_grad_(False).eval()

    def freeze_all_but(self, blocks: int) -> None:
        """Keep all but the backbone's last `blocks` as they are, with their BatchNorm statistics."""
        self._frozen_norms = freeze_all_but(self.backbone, blocks)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen:
            self.backbone.eval()
        for name, layer in self.backbone.named_modules() if self._frozen_norms else ():
            if name in self._frozen_norms:
                layer.eval()
        return self

    def placed_on(self, device: torch.device) -> "Classifier":
        """Move to `device`, in place and in the fastest layout that works."""
        for tensor in self.to(device).parameters():
            if self.channels_last and tensor.ndim == 4:
                tensor.data = tensor.data.to(memory_format=torch.channels_last)
        return self

    def features(self, images: Tensor) -> Tensor:
        """The penultimate activations [N, D]."""
        found = self.backbone(images if self.channels_last else images.contiguous())
        return found if isinstance(found, Tensor) else main_output(found, self.head.in_features)

    def logits(self, features: Tensor) -> Tensor:
        """Those that the class is read from."""
        # A head has no weights once this network, inside a larger one, has been cut before it.
        features = features.to(next(self.head.parameters(), features).dtype)
        with torch.autocast(features.device.type, enabled=False):  # bfloat16 would tie close logits.
            if self.feature_length is not None:
                features = features * (self.feature_length / (features.norm(dim=1, keepdim=True) + TINY))
            return self.head(features)

    def classify(self, features: Tensor) -> Tensor:
        """The predicted columns, on the CPU. By chunks, since a set's logits can be many gigabytes."""
        predicted = torch.empty(len(features), dtype=torch.int64, device=self.device)
        rows = max(1, CHUNK_LOGITS // self.head.out_features)
        with torch.no_grad():
            for chunk, out in zip(features.split(rows), predicted.split(rows), strict=True):
                out.copy_(self.logits(chunk.to(out.device)).argmax(1))
        return predicted.cpu()

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.features(images))
