"""Muon: steps that move all directions of a matrix alike.

The idea is that of Jordan, Jin, Boza, You, Cesista, Newhouse and Bernstein.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

# An odd polynomial that lifts small singular values fast, and leaves large ones near 1.
COEFFICIENTS = 3.4445, -4.7750, 2.0315
ROUNDS = 3
TINY = 1e-20


class Muon(torch.optim.Optimizer):
    """Each matrix keeps its length, so the rate is relative to it and there is no decay to set.

    torch's own takes no convolution's filters, and always works in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], momentum: float, nesterov: bool, bfloat16: bool = False
    ) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.momentum, self.nesterov, self.bfloat16 = momentum, nesterov, bfloat16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if weights := [each for each in group["params"] if each.grad is not None]:
                self._update(weights, group["lr"])

    def _update(self, weights: list[Any], rate: float | Tensor) -> None:
        """Each operation takes all the matrices, since one alone would leave most of a GPU idle."""
        for each in weights:
            if not self.state[each]:
                self.state[each]["momentum_buffer"] = torch.zeros_like(each)
        gradients = [each.grad for each in weights]
        velocities = [self.state[each]["momentum_buffer"] for each in weights]
        torch._foreach_mul_(velocities, self.momentum)
        torch._foreach_add_(velocities, gradients)
        directions: Sequence[Tensor] = velocities
        if self.nesterov:
            directions = torch._foreach_add(gradients, velocities, alpha=self.momentum)
        lengths = torch.stack(torch._foreach_norm(weights))
        by_shape = defaultdict[torch.Size, list[int]](list)
        for at, each in enumerate(weights):
            by_shape[each.shape].append(at)
        for shape, places in by_shape.items():
            # The order of a matrix's columns does not matter, and filters are stored channels-last.
            batch = torch.stack([directions[at].movedim(1, -1) for at in places])
            matrices = batch.flatten(2).bfloat16() if self.bfloat16 else batch.flatten(2)
            sizes = torch.stack([lengths[at] for at in places]) * (rate / shape[0] ** 0.5)
            steps = (orthogonalised(matrices) * sizes[:, None, None]).reshape(batch.shape)
            torch._foreach_sub_([weights[at] for at in places], steps.movedim(-1, 2).unbind())
        factors = lengths / torch.stack(torch._foreach_norm(weights)).clamp_min(TINY)
        torch._foreach_mul_(weights, factors.unbind())


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of a batch with its singular values nearer to 1, by Newton and Schulz's iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(TINY)
    for _ in range(ROUNDS):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
    return matrices
