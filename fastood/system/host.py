"""This process's share of the machine's cores and memory."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psutil
import torch
from joblib import cpu_count

from fastood.system.errors import InputError
from fastood.system.linux import keeping_freed_memory, memory_limits

JOBS_ON_GPU = "FASTOOD_JOBS_ON_GPU"  # A sweep tells each of its jobs through this variable.


def processes_here() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def own_cores(physical: bool = False) -> int:
    """Counts the limits of containers and Slurm."""
    return max(1, cpu_count(only_physical_cores=physical) // processes_here())


def free_memory(device: torch.device) -> int:
    """Returns the bytes that this process may count on, of those that are free."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // int(os.environ.get(JOBS_ON_GPU, "1"))
    return min([psutil.virtual_memory().available, *memory_limits()]) // processes_here()


def best_device(wanted: str | torch.device | None = None) -> torch.device:
    """`wanted`, or else the GPU if there is one."""
    try:
        device = torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, TypeError):
        raise InputError(f"There is no device {wanted!r}. Use 'cpu', or 'cuda' with a GPU.") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda" or not torch.cuda.is_available():
        raise InputError(f"There is no device {str(device)!r} here. Use 'cpu', or 'cuda' with a GPU.")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def has_fast_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Emulated, it is slower than float32."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


@contextmanager
def tuned_for_speed(threads: int | None) -> Iterator[None]:
    """Use `threads`, or else this process's cores, and let cuDNN time its algorithms."""
    before, timing = torch.get_num_threads(), torch.backends.cudnn.benchmark
    asked = os.environ.get("OMP_NUM_THREADS")
    # accelerate and torchrun set it to 1 unasked, which would leave all cores but one idle.
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "LOCAL_RANK" in os.environ
    cores = own_cores(physical=True)
    if launched and asked in (None, "1"):
        threads = threads or cores
    torch.set_num_threads(threads or (before if asked else min(before, cores)))
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.backends.cudnn.benchmark = timing


def reusing_heap(device: torch.device) -> AbstractContextManager[None]:
    """For a network's passes on the CPU: glibc would return each large activation to the system, and the
    next pass would fault its pages in again.

    Only for work that repeats its sizes. Anything else splinters a heap that never shrinks.
    """
    return keeping_freed_memory() if device.type == "cpu" else nullcontext()
