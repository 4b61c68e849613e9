"""Muon: steps that move all directions of a matrix alike.

The idea is that of Jordan, Jin, Boza, You, Cesista, Newhouse and Bernstein.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# An odd polynomial that lifts small singular values fast, and leaves large ones near 1.
COEFFICIENTS = 3.4445, -4.7750, 2.0315
ROUNDS = 3
TINY = 1e-20


class Muon(torch.optim.Optimizer):
    """Each matrix keeps its length, so the rate is relative to it and there is no decay to set.

    torch's own takes no convolution's filters, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], momentum: float, nesterov: bool) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.momentum, self.nesterov = momentum, nesterov

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    self._update(weights, weights.grad, group["lr"])

    def _update(self, weights: Tensor, gradient: Tensor, rate: float | Tensor) -> None:
        if not (state := self.state[weights]):
            state["momentum_buffer"] = torch.zeros_like(weights)
        velocity = state["momentum_buffer"].mul_(self.momentum).add_(gradient)
        direction = gradient.add(velocity, alpha=self.momentum) if self.nesterov else velocity
        step, length = orthogonalised(direction.flatten(1)).reshape(weights.shape), weights.norm()
        weights.addcmul_(step, length * rate, value=-1 / len(weights) ** 0.5)
        weights.mul_(length / weights.norm().clamp_min(TINY))


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and values nearer to 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = COEFFICIENTS
    matrix = matrix / matrix.norm().clamp_min(TINY)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
