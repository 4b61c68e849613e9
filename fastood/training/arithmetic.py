"""The arithmetic of a training pass: what `runtime.precision` means on this device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch

from fastood.models.cpu_layers import CpuLayers
from fastood.system.host import has_fast_bfloat16


@dataclass(frozen=True)
class Arithmetic:
    bfloat16: bool = False
    winograd: bool = False

    @classmethod
    def chosen(cls, precision: str, device: torch.device) -> "Arithmetic":
        if precision in ("float32", "bfloat16"):
            return cls(bfloat16=precision == "bfloat16")
        if os.environ.get("ACCELERATE_MIXED_PRECISION") == "bf16":
            return cls(bfloat16=True)
        if device.type == "cuda":
            return cls(bfloat16=torch.cuda.is_bf16_supported(including_emulation=False))
        if precision == "auto":
            return cls()
        return cls(bfloat16=True) if has_fast_bfloat16() else cls(winograd=True)

    @contextmanager
    def applied(self, device: torch.device, fuses: bool = False) -> Iterator[None]:
        """With `fuses`, layers that share a kernel need not be called as modules."""
        own_kernels = device.type == "cpu" and (self.winograd or self.bfloat16)
        with (
            torch.autocast(device.type, torch.bfloat16, self.bfloat16, cache_enabled=False),
            CpuLayers(fuses) if own_kernels else nullcontext(),
        ):
            yield
