"""The one pass over a batch from which every score follows."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from fastood.models.classifier import Classifier
from fastood.models.early import WithEarlyFeatures, second_layer
from fastood.models.folding import for_scoring
from fastood.models.image_statistics import image_statistics
from fastood.system.host import free_memory
from fastood.system.preparation import Shape

# Input pixels in a batch. On a CPU, more would leave the cache, and fewer would repack the weights too often.
CPU_PIXELS = 128 * 32 * 32
GPU_PIXELS = 512 * 224 * 224  # No card gains from more.
# Twice what ResNet-50 keeps for ODIN's backward pass.
GPU_BYTES_PER_PIXEL = 4096
MIN_BATCH = 4
MAX_BATCH = 4096
MAX_LOGITS = {"cpu": 1 << 21, "cuda": 1 << 26}
NUDGED_SHARE, NUDGE = 0.05, 0.5  # Of the normalised input's values, and how far each is moved.

# float32, a row an image: `features`; and `perturbed_features`, `nudged_features`, `early_features` and
# `image_statistics` where a score needs them. The head remakes the logits.
Activations = dict[str, Tensor]
OdinStep = tuple[float, float]  # The temperature and epsilon.


def evaluation_batch_size(crop: Shape, classes: int, device: torch.device) -> int:
    on_gpu = device.type == "cuda"
    pixels = min(free_memory(device) // GPU_BYTES_PER_PIXEL, GPU_PIXELS) if on_gpu else CPU_PIXELS
    size = max(MIN_BATCH, min(pixels // (crop[0] * crop[1]), MAX_LOGITS[device.type] // classes, MAX_BATCH))
    # A power of two, so that a little more or less free memory leaves cuDNN's choices alone.
    return 1 << (size.bit_length() - 1) if on_gpu else size


class SinglePass:
    """Runs in float32 whatever the training precision, since bfloat16 would round ODIN's step away.

    On a GPU the convolutions follow torch's TF32 setting, as they do in other OOD tools.
    """

    def __init__(
        self,
        classifier: Classifier,
        crop: Shape,
        std: Sequence[float],
        device: torch.device,
        extras: Collection[str] = (),
        mirror: bool = False,
    ) -> None:
        """`extras` names the activations to give beside the features.

        With `mirror`, each activation is the mean of the image's and its mirror image's.
        """
        self._mirror = mirror
        early, self._with_statistics = "early_features" in extras, "image_statistics" in extras
        self.network = for_scoring(classifier, crop, device)
        if early and second_layer(self.network, crop) is None:
            # Folding turns a layer of a class that is not torch's into calls of functions.
            self.network = for_scoring(classifier, crop, device, fold=False)
        self._with_early = WithEarlyFeatures(self.network, crop) if early else None
        self.std = torch.tensor(std, device=device).view(1, 3, 1, 1)

    def forward(self, images: Tensor) -> Activations:
        return self._of_views(self._activations, images)

    def _features(self, images: Tensor) -> Tensor:
        return self._of_views(lambda view: {"features": self.network.features(view)}, images)["features"]

    def _of_views(self, compute: Callable[[Tensor], Activations], images: Tensor) -> Activations:
        if not self._mirror:
            return compute(images)
        mirrored, plain = compute(images.flip(3)), compute(images)
        return {name: (plain[name] + mirrored[name]) / 2 for name in plain}

    def _activations(self, images: Tensor) -> Activations:
        # First, since a network may write into its input.
        found = {"image_statistics": image_statistics(images)} if self._with_statistics else {}
        if self._with_early is None:
            return {"features": self.network.features(images)} | found
        return self._with_early(images) | found

    def __call__(self, images: Tensor, odin: OdinStep | None, nudge: bool = False) -> Activations:
        """ODIN and the nudge share the first pass, and each adds a backward and a forward one."""
        # The caller may be in inference mode or under autocast.
        with torch.inference_mode(False), torch.autocast(images.device.type, enabled=False):
            if odin is None and not nudge:
                with torch.no_grad():
                    return self.forward(images)
            with torch.enable_grad():
                images = images.clone().requires_grad_()
                found = self.forward(images)
                logits = self.network.head(found["features"])
            with torch.no_grad():
                if odin:
                    found["perturbed_features"] = self._perturbed(images, logits, *odin, keep_graph=nudge)
                if nudge:
                    found["nudged_features"] = self._nudged(images, logits)
            return {name: each.detach() for name, each in found.items()}

    def _perturbed(
        self, images: Tensor, logits: Tensor, temperature: float, epsilon: float, keep_graph: bool
    ) -> Tensor:
        # The gradient of CE(z / T, argmax z) in z, less the factor 1 / T, which cannot change a sign.
        slope = (logits.double() / temperature).softmax(1)
        slope.scatter_(1, logits.argmax(1, keepdim=True), 0.0)
        slope.scatter_(1, logits.argmax(1, keepdim=True), -slope.sum(1, keepdim=True))
        (gradient,) = torch.autograd.grad(logits, images, slope.float(), keep_graph)
        return self._features(images - epsilon / self.std * gradient.sign())

    def _nudged(self, images: Tensor, logits: Tensor) -> Tensor:
        """AdaSCALE moves the input values that matter least to the largest logit."""
        slope = torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1.0)
        gradient = torch.autograd.grad(logits, images, slope)[0].flatten(1)
        least = (
            gradient.abs().topk(int(NUDGED_SHARE * gradient.shape[1]), largest=False, sorted=False).indices
        )
        step = torch.zeros_like(gradient).scatter_(1, least, NUDGE * gradient.gather(1, least).sign())
        return self._features(images + step.view(images.shape))
