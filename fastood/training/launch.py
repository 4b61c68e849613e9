"""The accelerator of this process, however it was started."""

import os

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from fastood.system.errors import InputError
from fastood.system.ranks import Ranks

# These split a network or its optimiser, and fastood's step and checkpoints need both whole.
SHARDING = {
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism configuration",
}


def start_accelerator() -> tuple[Accelerator, Ranks]:
    _check_configuration()
    accelerator = Accelerator(
        cpu=torch.backends.mps.is_available(),  # The kernels know only CUDA and the CPU.
        # The step has its own autocast: accelerate's would stay on the network and reach the scores.
        mixed_precision="no",
        dynamo_backend="no",
        # Training never reads BatchNorm's running statistics, so they are shared once an epoch.
        kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
    )
    started = int(os.environ.get("WORLD_SIZE", "1"))
    if accelerator.num_processes != started and "WORLD_SIZE" in os.environ:
        raise InputError(
            f"{started} processes were started, but accelerate joined {accelerator.num_processes}. "
            "Without GPUs, set ACCELERATE_USE_CPU=true."
        )
    return accelerator, Ranks(accelerator.process_index, accelerator.num_processes)


def _check_configuration() -> None:
    if (precision := os.environ.get("ACCELERATE_MIXED_PRECISION", "no")) not in ("no", "bf16"):
        raise InputError(
            f"accelerate is set to {precision}, but fastood trains in bfloat16 or float32. "
            "Launch with --mixed_precision no, and choose with runtime.precision."
        )
    if chosen := [name for key, name in SHARDING.items() if os.environ.get(key, "").lower() in ("true", "1")]:
        raise InputError(
            f"accelerate is set to use {chosen[0]}, but fastood keeps a whole network on each device. "
            "Launch with --multi_gpu, or run `accelerate config` again."
        )
    if (steps := os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1")) != "1":
        raise InputError(
            "fastood accumulates gradients itself. "
            f"Unset ACCELERATE_GRADIENT_ACCUMULATION_STEPS, and set optim.accumulate={steps}."
        )
