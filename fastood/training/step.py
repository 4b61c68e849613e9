"""One optimiser step. Nothing in it waits for the device."""

from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from fastood.data.batches import Batch
from fastood.data.sampler import Sampler
from fastood.methods.base import Method
from fastood.methods.state import load_state
from fastood.models.building import check_trainable
from fastood.models.classifier import Classifier
from fastood.recipe.training import OptimSettings, RuntimeSettings
from fastood.system.errors import InputError, misfit
from fastood.system.ranks import Ranks
from fastood.system.registry import is_built_in
from fastood.system.tensor_files import below_prefix, with_prefix
from fastood.system.warning_filters import ignoring_warnings
from fastood.training.arithmetic import Arithmetic
from fastood.training.compiling import Compiled
from fastood.training.objective import HeadMonitor, Objective
from fastood.training.optimizer import ModelEma, Optimizer
from fastood.training.replaying import Replays, runs_user_code

# Batches. On an H200, compiling ResNet-18 takes 12 s even from the cache, and gains 0.5 ms a batch.
WORTH_COMPILING = 20_000


class Stepper:
    """A step is `backward` for each of its batches, then `update`."""

    def __init__(
        self,
        classifier: Classifier,
        method: Method,
        optim: OptimSettings,
        runtime: RuntimeSettings,
        accelerator: Accelerator,
        sampler: Sampler | None = None,
    ) -> None:
        """`sampler` tells the length of the run, and the `counts` of `Forward`."""
        check_trainable(classifier)
        self.accelerator, self.device = accelerator, accelerator.device
        self.ranks = Ranks(accelerator.process_index, accelerator.num_processes)
        self.classifier = classifier.placed_on(self.device).train()
        on_gpu, alone = self.device.type == "cuda", self.ranks.size == 1
        self.arithmetic = Arithmetic.chosen(runtime.precision, self.device)
        shared = runtime.sync_batch_norm and not alone
        counts = sampler.counts if sampler else {}
        objective = Objective(self.classifier, method, self.arithmetic, optim.label_smoothing, shared, counts)
        self.method_state = objective.method.to(self.device)
        self._is_plug_in = not is_built_in(type(method))
        self.head_monitor = HeadMonitor(self.classifier, method)
        # By default not across processes, where DDP's hooks cut the graph into pieces.
        wanted = alone if runtime.cuda_graphs is None else runtime.cuda_graphs
        # A replay overwrites the last one's gradients, so none can be accumulated.
        graphs = on_gpu and wanted and optim.accumulate == 1
        # Others' code may branch or keep count in Python, which only the compiler would notice.
        ours = classifier.replayable and not self._is_plug_in and not runs_user_code(classifier)
        whole = graphs and alone and ours
        self.replays = Replays(self.device) if whole else None
        self.compiled = None
        if on_gpu and _is_long(optim, sampler) if runtime.compile is None else runtime.compile:
            self.compiled = objective.compiled = Compiled(objective.terms, graphs and not whole)
        self.optimizer = Optimizer(self.classifier, self.method_state, optim, self.arithmetic.bfloat16)
        if accelerator.ddp_handler:  # A user's code may skip a parameter; looking for one slows each step.
            may_skip = classifier.may_skip_layers or self._is_plug_in
            accelerator.ddp_handler.find_unused_parameters = may_skip
        with ignoring_warnings("`broadcast_buffers` is deprecated"):  # Its successor is not in torch 2.11.
            self.objective = accelerator.prepare_model(objective, device_placement=False)
        self.ranks.copy_from_first(objective.buffers())
        self.average = ModelEma(self.classifier, optim.ema_decay) if optim.ema_decay else None

    @property
    def result(self) -> Classifier:
        """The network that is validated and kept."""
        return self.average.classifier if self.average else self.classifier

    def backward(
        self, batch: Batch, usual_size: bool = True, weight: float = 1.0, last: bool = True
    ) -> tuple[list[str], Tensor]:
        """Gives the terms' names and values. `weight` is the batch's share of the step, times the ranks."""
        indices = None
        if self._is_plug_in and batch.indices is not None:  # No built-in loss reads them.
            indices = batch.indices.to(self.device, non_blocking=True)

        def passes(images: Tensor, targets: Tensor) -> tuple[list[str], Tensor]:
            # A short last batch is not worth a second compilation, unless the compiler makes CUDA graphs:
            # they share their memory with each other, and an eager pass would need as much again.
            compiled = self.compiled if self.compiled and (usual_size or self.compiled.cuda_graphs) else None
            with (
                compiled.step(tuple(images.shape)) if compiled else nullcontext(),
                nullcontext() if last else self.accelerator.no_sync(self.objective),
            ):
                named = self.objective(images, targets, batch.views, compiled is not None, indices)
                terms = torch.stack(list(named.values())) * weight
                terms.sum().backward()
            self.ranks.copy_from_first(self.method_state.buffers())  # The loss may read them at any step.
            return list(named), terms.detach()

        if not self.replays:
            with self.head_monitor.watching():
                return passes(batch.images, batch.targets)
        self._shape = tuple(batch.images.shape)
        names, terms = self.replays(("passes", self._shape), passes, batch.images, batch.targets)
        return names, terms.clone()

    def update(self, rate: float, steps_done: int) -> None:
        """`steps_done` counts this one."""
        if self.replays:  # Each recording of the passes leaves its gradients in places of its own.
            rate_there = torch.full((), rate, device=self.device)
            self.replays(("update", self._shape), self.optimizer.update, rate_there)
        else:
            self.optimizer.update(rate)
        if self.average:
            self.average.update(steps_done)

    def share_buffers(self) -> None:
        """Each rank's BatchNorm has seen other images; rank 0's statistics are the run's."""
        self.ranks.copy_from_first(self.result.buffers())

    def describe(self) -> dict[str, Any]:
        """How the steps were taken, for the run's record."""
        return {
            "precision": "bfloat16" if self.arithmetic.bfloat16 else "float32",
            "winograd": self.arithmetic.winograd,
            "compile": self.compiled is not None,
            "cuda_graphs": bool(self.replays or (self.compiled and self.compiled.cuda_graphs)),
            "fallbacks": self.compiled.fallbacks if self.compiled else [],
        }

    def state(self) -> dict[str, Tensor]:
        tensors = self.optimizer.state()
        for prefix, module in self._modules().items():
            tensors |= with_prefix(prefix, module.state_dict())
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        try:
            load_state(self.method_state, below_prefix("method", tensors))
            for prefix, module in self._modules().items():
                module.load_state_dict(below_prefix(prefix, tensors))
        except RuntimeError as error:
            raise InputError(
                f"The checkpoint does not fit the network or the method as they are built now: "
                f"{misfit(error)} Restore their code, or choose another output."
            ) from None
        self.optimizer.restore(tensors)

    def _modules(self) -> dict[str, torch.nn.Module]:
        average = {"average": self.average.classifier} if self.average else {}
        return {"model": self.classifier, "method": self.method_state, **average}


def _is_long(optim: OptimSettings, sampler: Sampler | None) -> bool:
    epoch_batches = len(sampler.own_sizes) if sampler else 0
    steps, epochs = optim.length(epoch_batches)
    return min(steps * optim.accumulate, epochs * epoch_batches) >= WORTH_COMPILING
