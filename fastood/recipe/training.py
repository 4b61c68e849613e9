"""The recipe's keys for training: `optim`, `checkpoint` and `runtime`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fastood.system.settings import Mark, Names, OneOrMany, Settings, Share, Unit


class OptimSettings(Settings):
    name: Literal["sgd", "adamw", "muon"] = "sgd"
    epochs: int = Field(default=100, ge=1, le=1_000_000)
    batch_size: int = Field(default=128, ge=2, le=1_000_000)
    accumulate: int = Field(default=1, ge=1, le=1_000_000)
    lr: PositiveFloat = 0.01
    adamw_lr: PositiveFloat = 0.01
    sgd_lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    backbone_lr_scale: NonNegativeFloat = 1.0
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
    keep: Literal["last", "best"] = "last"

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
