"""The recipe's keys for training: `optim`, `checkpoint` and `runtime`."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fastood.system.settings import Mark, Names, OneOrMany, PositiveUnit, Settings, Share, Unit

STEP_DECAY = 0.1


class OptimSettings(Settings):
    name: Literal["sgd", "adamw", "muon"] = "sgd"
    """The optimiser. AdamW usually wants a rate near 0.001."""
    epochs: int = Field(default=100, ge=1, le=1_000_000)
    """How often each training image is seen."""
    max_steps: PositiveInt | None = None
    """End after this many steps, if the epochs have more. The schedule and a growing input then fit the
    shorter run."""
    batch_size: int = Field(default=128, ge=2, le=1_000_000)
    """The known images in a batch, over all processes. Each process needs at least two."""
    accumulate: int = Field(default=1, ge=1, le=1_000_000)
    """The batches whose gradients make one step. Above 1, CUDA graphs are not used."""
    lr: PositiveFloat = 0.01
    """The learning rate. With `muon`, it is about the share of a matrix's length by which a step moves it."""
    final_lr: NonNegativeFloat = 0.0
    """The rate at which `cosine` and `linear` end, and below which `step` does not fall."""
    adamw_lr: PositiveFloat = 0.01
    """With `muon`, the rate at which AdamW trains the head, biases, norms, gains and any matrix that begins
    as zeros."""
    sgd_lr: PositiveFloat | None = None
    """With `muon`, SGD takes AdamW's place at this rate, with a Nesterov momentum of 0.85.
    `optim.weight_decay` is then the share of itself that a parameter adds to a step at the full rate. SGD
    keeps the mean logit of a zero head at zero, which matters to `energy` after label smoothing."""
    head_lr: PositiveFloat | None = None
    """The rate of the head, if it is not that of the other parameters."""
    backbone_lr_scale: NonNegativeFloat = 1.0
    """Multiplies the rate of all layers before the head."""
    layer_decay: PositiveUnit | None = None
    """Each block has this multiple of the next one's rate."""
    momentum: Share = 0.9
    """The momentum of SGD and Muon, and AdamW's first beta."""
    nesterov: bool = False
    """Whether SGD and Muon take Nesterov's momentum."""
    beta2: Share = 0.999
    """AdamW's second beta."""
    weight_decay: NonNegativeFloat = 5e-4
    """AdamW's is decoupled, as in torch. Muon's matrices keep their length, and have none."""
    decay_norms_and_biases: bool = True
    """If false, there is no decay of biases, of other parameters with one dimension, or of those that timm
    exempts, such as a position embedding."""
    clip_norm: PositiveFloat | None = None
    """The greatest length of a step's whole gradient."""
    label_smoothing: Share = 0.0
    """The share of each target that is spread evenly over the classes."""
    schedule: Literal["step", "cosine", "linear"] = "step"
    """How the rate falls."""
    milestones: Annotated[tuple[Unit, ...], OneOrMany] = (0.6, 0.8)
    """For `step`, the shares of the run at which the rate falls tenfold."""
    warmup: Share = 0.0
    """The share of the run over which the rate first rises."""
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Validate and keep a moving average of the weights, with this decay for each step."""
    keep: Literal["last", "best", "auroc"] = "last"
    """Which epoch's weights to keep. `best` has the highest validation accuracy, the later on a tie. `auroc`
    has the highest mean AUROC on `data.val_ood`, by `detector.score` if the curves have that."""

    def length(self, batches: int) -> tuple[int, int]:
        """The steps of the run and the epochs that it begins, where an epoch has so many batches."""
        epoch_steps = max(1, math.ceil(batches / self.accumulate))
        steps = min(self.epochs * epoch_steps, self.max_steps or self.epochs * epoch_steps)
        return steps, math.ceil(steps / epoch_steps)

    def learning_rate(self, step: int, total_steps: int) -> float:
        """A function of the step alone: nothing to save, and the same for any number of ranks."""
        warmup_steps = round(self.warmup * total_steps)
        if step < warmup_steps:
            return self.lr * (step + 1) / warmup_steps
        fall, falling_steps = self.lr - self.final_lr, total_steps - warmup_steps
        if self.schedule == "linear":
            return self.final_lr + fall * (total_steps - step) / falling_steps
        if self.schedule == "cosine":
            return self.final_lr + fall * (1 + math.cos(math.pi * (step - warmup_steps) / falling_steps)) / 2
        falls = sum(step >= round(share * total_steps) for share in self.milestones)
        return max(self.lr * STEP_DECAY**falls, self.final_lr)

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.final_lr > self.lr:
            raise ValueError(f"optim.final_lr is above optim.lr, which is {self.lr}. Lower it.")
        if self.nesterov and (self.name == "adamw" or not self.momentum):
            raise ValueError("optim.nesterov needs optim.name=sgd or muon, and an optim.momentum above 0.")
        if self.sgd_lr and self.name != "muon":
            raise ValueError("optim.sgd_lr is for optim.name=muon. Set it to null; SGD alone takes optim.lr.")
        return self


class CheckpointSettings(Settings):
    every: NonNegativeFloat = 1.0
    """The epochs between checkpoints, which may be a fraction. With 0, it saves only at a signal and at the
    end."""
    keep: PositiveInt = 1
    """How many checkpoints to keep."""
    check_code: bool = True
    """If false, a run resumes although your own method, transform or network has changed."""


class RuntimeSettings(Settings):
    precision: Literal["auto", "float32", "bfloat16", "fastest"] = "auto"
    """`auto` is bfloat16 on a GPU that has it or under `--mixed_precision bf16`, and else float32. `fastest`
    also takes bfloat16 on a CPU that has it. On other CPUs it trains with Winograd's convolutions, and on
    every CPU it evaluates with them."""
    compile: Annotated[bool | None, Mark.INCIDENTAL] = None
    """Whether to `torch.compile` the forward and backward pass. The default does so on a GPU for 20,000
    batches or more, where it repays its own time."""
    cuda_graphs: Annotated[bool | None, Mark.INCIDENTAL] = None
    """Whether to record a step's kernels once and replay them. The default does so on one GPU. Other people's
    networks and methods need `runtime.compile` for it."""
    sync_batch_norm: bool = False
    """Take BatchNorm's statistics over all processes. Left open, it is true where a process would get fewer
    than eight images."""
    threads: Annotated[int | None, Mark.INCIDENTAL | Mark.REEVALUABLE] = Field(default=None, ge=1, le=1024)
    """The default is this process's cores. `OMP_NUM_THREADS` is honoured, except for the 1 that launchers
    set."""
    trackers: Annotated[Names, Mark.INCIDENTAL] = ()
    """accelerate's trackers to log to beside TensorBoard, such as `mlflow`, or your own as
    `module:function`."""
