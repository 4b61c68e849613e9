"""The recipe's keys for training: `optim`, `checkpoint` and `runtime`."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fastood.system.settings import Mark, Names, OneOrMany, PositiveUnit, Settings, Share, Unit


class OptimSettings(Settings):
    name: Literal["sgd", "adamw", "muon"] = "sgd"
    epochs: int = Field(default=100, ge=1, le=1_000_000)
    max_steps: PositiveInt | None = None
    batch_size: int = Field(default=128, ge=2, le=1_000_000)
    accumulate: int = Field(default=1, ge=1, le=1_000_000)
    lr: PositiveFloat = 0.01
    final_lr: NonNegativeFloat = 0.0
    adamw_lr: PositiveFloat = 0.01
    sgd_lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    backbone_lr_scale: NonNegativeFloat = 1.0
    layer_decay: PositiveUnit | None = None
    momentum: Share = 0.9
    nesterov: bool = False
    beta2: Share = 0.999
    weight_decay: NonNegativeFloat = 5e-4
    decay_norms_and_biases: bool = True
    clip_norm: PositiveFloat | None = None
    label_smoothing: Share = 0.0
    schedule: Literal["step", "cosine", "linear"] = "step"
    milestones: Annotated[tuple[Unit, ...], OneOrMany] = (0.6, 0.8)
    warmup: Share = 0.0
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    keep: Literal["last", "best", "auroc"] = "last"

    def length(self, batches: int) -> tuple[int, int]:
        """The steps of the run and the epochs that it begins, where an epoch has so many batches."""
        epoch_steps = max(1, math.ceil(batches / self.accumulate))
        steps = min(self.epochs * epoch_steps, self.max_steps or self.epochs * epoch_steps)
        return steps, math.ceil(steps / epoch_steps)

    @model_validator(mode="after")
    def _check_final_lr(self) -> Self:
        if self.final_lr > self.lr:
            raise ValueError(f"optim.final_lr is above optim.lr, which is {self.lr}. Lower it.")
        return self

    @model_validator(mode="after")
    def _check_nesterov(self) -> Self:
        if self.nesterov and (self.name == "adamw" or not self.momentum):
            raise ValueError("optim.nesterov needs optim.name=sgd or muon, and an optim.momentum above 0.")
        return self

    @model_validator(mode="after")
    def _check_sgd_lr(self) -> Self:
        if self.sgd_lr and self.name != "muon":
            raise ValueError("optim.sgd_lr is for optim.name=muon. Set it to null; SGD alone takes optim.lr.")
        return self


class CheckpointSettings(Settings):
    every: NonNegativeFloat = 1.0
    keep: PositiveInt = 1
    check_code: bool = True


class RuntimeSettings(Settings):
    precision: Literal["auto", "float32", "bfloat16", "fastest"] = "auto"
    compile: Annotated[bool | None, Mark.INCIDENTAL] = None
    cuda_graphs: Annotated[bool | None, Mark.INCIDENTAL] = None
    sync_batch_norm: bool = False
    threads: Annotated[int | None, Mark.INCIDENTAL | Mark.REEVALUABLE] = Field(default=None, ge=1, le=1024)
    trackers: Annotated[Names, Mark.INCIDENTAL] = ()
