"""The classifier that names a detector's classes."""

import torch
from torch import Tensor, nn

from fastood.models.classifier import Classifier
from fastood.scores.kernel_head import KernelHead
from fastood.scores.registry import KERNEL_HEAD
from fastood.scores.scorer import Scorer


class KernelLogits(nn.Module):
    """A kernel head as a classifier's head. The softmax of its logits is the classes' probabilities."""

    def __init__(self, head: KernelHead, temperature: float) -> None:
        super().__init__()
        self.in_features, self.out_features = len(head.mean), head.weights.shape[1]
        self.temperature = temperature
        self.tensors = nn.ParameterDict(
            {name: nn.Parameter(each, requires_grad=False) for name, each in vars(head).items()}
        )

    def forward(self, features: Tensor) -> Tensor:
        head = KernelHead(**{name: each.double() for name, each in self.tensors.items()})
        return (head.outputs(features) / self.temperature).to(torch.float32)


def deciding_classifier(
    network: Classifier, scorer: Scorer, score: str, temperature: float | None
) -> Classifier:
    """`network` itself or, where `score` is the kernel head's, its backbone with that head."""
    if score != KERNEL_HEAD:
        return network
    assert scorer.state.kernel_head is not None
    classifier = Classifier(network.backbone, KernelLogits(scorer.state.kernel_head, temperature or 1))  # type: ignore[arg-type]
    classifier.channels_last = network.channels_last
    if network.frozen:
        classifier.freeze()
    return classifier.train(network.training)
