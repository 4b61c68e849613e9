"""Checkpoints: the weights, the optimiser and the step. The plan and the rate follow from the step."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.system.errors import InputError, TrainingError
from fastood.system.tensor_files import read_tensors, write_tensors
from fastood.system.terminal import note


@dataclass(frozen=True, eq=False)
class Checkpoint:
    tensors: dict[str, Tensor]
    step: int  # Steps done.
    seconds: float  # Of training so far.
    best: dict[str, Any] = field(default_factory=dict)  # The best epoch's number and figures.
    head_trained: bool = True  # Whether the loss has trained the head in the epoch of this step.
    card: dict[str, Any] | None = None  # As in model.safetensors, for `fastood import`.


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="fastood-checkpoint")
        self._writing: Future[None] | None = None

    def latest(self) -> Checkpoint | None:
        paths = self._paths()
        while paths:
            try:
                tensors, metadata = read_tensors(path := paths.pop())
                return Checkpoint(tensors, **metadata)
            except InputError as error:
                if not paths:
                    raise InputError(
                        f"{error} Or delete it, and the run starts from its beginning."
                    ) from None
                note(f"Cannot read {path}, so going back to the checkpoint before it.")
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes while training goes on; `wait` or the next `save` raises what went wrong."""
        self.wait()
        # From a GPU, copies into pinned memory are queued like any other work. The writer waits for them.
        copies = {
            name: each.detach().to("cpu", non_blocking=True, copy=True)
            for name, each in checkpoint.tensors.items()
        }
        copied = None
        if devices := [each.device for each in checkpoint.tensors.values() if each.is_cuda]:
            copied = torch.cuda.current_stream(devices[0]).record_event()
        self._writing = self._writer.submit(self._write, replace(checkpoint, tensors=copies), copied)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown()
        self.wait()

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"))

    def _write(self, checkpoint: Checkpoint, copied: torch.cuda.Event | None) -> None:
        if copied is not None:
            copied.synchronize()
        if broken := [name for name, each in checkpoint.tensors.items() if _has_diverged(name, each)]:
            raise diverged(f"{broken[0]} is not finite after step {checkpoint.step}", self.folder)
        metadata = {key: value for key, value in vars(checkpoint).items() if key != "tensors"}
        path = self.folder / f"step-{checkpoint.step:010}.safetensors"
        write_tensors(path, checkpoint.tensors, metadata)
        # Only now that the new one is whole.
        older = [each for each in self._paths() if each <= path][: -self.keep]
        for each in (*older, *self.folder.glob(".step-*.partial")):
            each.unlink()


def diverged(finding: str, checkpoints: Path) -> TrainingError:
    return TrainingError(
        f"{finding}, so training stopped. Any checkpoint in {checkpoints} is from before that. "
        "Try a lower optim.lr or an optim.warmup, in a new output."
    )


def _has_diverged(name: str, tensor: Tensor) -> bool:
    """With NumPy, which uses one thread where torch would take training's."""
    if not tensor.is_floating_point():
        return False
    if name.removeprefix("best.").startswith("method."):  # A mask or a running minimum may be infinite.
        return bool(np.isnan(tensor.float().numpy()).any())
    return not np.isfinite(tensor.float().numpy()).all()
