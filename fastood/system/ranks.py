"""The processes of a job. With one, nothing here touches torch.distributed."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from fastood.system.errors import InputError, TrainingError

T = TypeVar("T")
# Faults after which a sweep goes on, so every rank must hear of them.
SHARED_FAULTS = (InputError, TrainingError, OSError)
HEARTBEAT_SECONDS = 5.0


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    @property
    def local(self) -> "Ranks":
        """This process's place among those of its machine."""
        if self.size == 1:
            return self
        return Ranks(int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1")))

    def gather(self, own: T) -> list[T]:
        """Every rank's value, on every rank. It is pickled, so it should be small."""
        if self.size == 1:
            return [own]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, own)
        return values

    def gather_rows(self, own: Tensor, counts: list[int]) -> Tensor:
        """On the first rank, every rank's rows in order. `counts` says how many each has."""
        if self.size == 1:
            return own
        padded = torch.cat([own, own.new_zeros(max(counts) - len(own), *own.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts] if self.first else None
        dist.gather(padded, parts)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)]) if parts else own

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor.detach(), 0)

    def on_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone. Every rank gets its result, or its fault."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.first:
            try:
                outcome[0] = work()
            except SHARED_FAULTS as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], SHARED_FAULTS):
            raise outcome[0]
        return outcome[0]

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result of `work`, or the first fault, on every rank.

        The work may take hours, such as reading a disk: the ranks keep meeting, so none waits past
        NCCL's timeout. It runs in a thread, and must leave the device alone.
        """
        if self.size == 1:
            return [work()]
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(work)
            while not all(self.gather(bool(wait([running], HEARTBEAT_SECONDS).done))):
                pass
        if faults := [each for each in self.gather(running.exception()) if each]:
            raise faults[0]
        return self.gather(running.result())


def leave_job() -> None:
    """For a command that has succeeded: torch warns, or aborts, if the group outlives the program."""
    if dist.is_initialized():
        dist.destroy_process_group()
