"""The processes of a job. With one, nothing here touches torch.distributed."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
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
        """Run `work` on rank 0 alone, for as long as it takes. Every rank gets its result, or its fault."""
        if self.size == 1:
            return work()
        outcome: Any
        if self.first:
            with _heartbeat():
                try:
                    outcome = work()
                except SHARED_FAULTS as error:
                    outcome = error
            dist.broadcast_object_list([True, outcome])
        else:
            message: list[Any] = [False, None]
            while not message[0]:
                dist.broadcast_object_list(message)
            outcome = message[1]
        if isinstance(outcome, SHARED_FAULTS):
            raise outcome
        return outcome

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


@contextmanager
def _heartbeat() -> Iterator[None]:
    """Rank 0 keeps telling the others that it is not done, so that none waits past NCCL's timeout.

    A longer timeout would also keep the job waiting for a machine that has died.
    """
    done = Event()

    def beat() -> None:
        # A new thread uses the first GPU, which is rank 0's.
        while not done.wait(HEARTBEAT_SECONDS):
            dist.broadcast_object_list([False, None])

    with ThreadPoolExecutor(1) as pool:
        beating = pool.submit(beat)
        try:
            yield
        finally:
            done.set()
    beating.result()


def leave_job() -> None:
    """For a command that has succeeded: torch warns, or aborts, if the group outlives the program."""
    if dist.is_initialized():
        dist.destroy_process_group()


ONE_PROCESS = Ranks()
