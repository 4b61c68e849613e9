"""From features to the columns of a score table, a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from fastood.scores.kernel_head import KernelHead, fit_kernel_head
from fastood.scores.outputs import Outputs, TrainingSet
from fastood.scores.registry import (
    KERNEL_HEAD,
    SCORES,
    FitOn,
    needs_kernel_head,
    needs_perturbation,
    needs_state,
    needs_statistics,
    parts_of,
)
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics
from fastood.system.copying import copy_of
from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.tensor_files import below_prefix, read_tensors, with_prefix, write_tensors

MAX_ROWS = 1024
MAX_LOGITS = {"cpu": 1 << 20, "cuda": 1 << 24}  # In a block.

Tuned = Mapping[str, Mapping[str, Any]]  # By score: the keys in which it departs from the common settings.
# Gives the state of the run's method. It is a function so that a scorer can be unpickled before its plug-ins.
MethodState = Callable[[], nn.Module]


@dataclass(frozen=True)
class LabelledFeatures:
    count: int
    # Activations, and labels as columns of the logits.
    chunks: Callable[[], Iterable[tuple[Mapping[str, Tensor], Tensor]]]

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "LabelledFeatures":
        return cls(len(labels), lambda: [({"features": features}, labels)])


def all_rows(*sets: LabelledFeatures) -> tuple[Tensor, Tensor]:
    """The features and the labels, set after set."""
    parts = [part for images in sets for part in images.chunks()]
    return torch.cat([each["features"] for each, _ in parts]), torch.cat([labels for _, labels in parts])


@dataclass(frozen=True)
class KnownImages:
    """What a scorer is fitted on."""

    training: LabelledFeatures
    validation: LabelledFeatures
    seed: int
    statistics: Statistics | None = None  # Of `training`, if they have been gathered already.
    sample: LabelledFeatures | None = None  # Some of the training images, if not all are to serve as that.
    kernel_head: KernelHead | None = None  # If it has been fitted already.

    def of_kind(self, kind: FitOn) -> LabelledFeatures:
        if kind == "validation":
            return self.validation
        return self.sample if kind == "sample" and self.sample else self.training


@dataclass(frozen=True)
class ScorerState:
    """All of a scorer but its head."""

    names: tuple[str, ...]
    settings: EvalSettings
    device: torch.device
    method_state: MethodState | None
    tuned: Tuned = field(default_factory=dict)
    statistics: Statistics | None = None
    fitted: Mapping[str, Tensor] = field(default_factory=dict)  # As `score.name`.
    kernel_head: KernelHead | None = None


class ScorerFiles(Protocol):
    """Where a run keeps a scorer."""

    folder: Path
    features: Path
    statistics_file: Path
    fitted_file: Path


class Scorer:
    """Some scores of one head. If any of them learns from images, `fit` or `load` comes before `score`."""

    def __init__(
        self,
        names: Iterable[str],
        head: nn.Linear,
        settings: EvalSettings,
        device: torch.device,
        method_state: MethodState | None = None,
    ) -> None:
        self.names, self.settings, self.device = tuple(dict.fromkeys(names)), settings, device
        self.state = ScorerState(self.names, settings, device, method_state)
        self._method_state = self._placed_method_state()
        self._head = copy_of(head).to(device, torch.float32).requires_grad_(False).eval()
        # A head with `weight_norm` brings its weight up to date only when it is called.
        self._head(torch.zeros(1, head.in_features, device=device))
        self._weight = self._head.weight.double()
        self._bias = torch.zeros_like(self._weight[:, 0]) if head.bias is None else self._head.bias.double()
        self._rows = max(1, min(MAX_ROWS, MAX_LOGITS[device.type] // head.out_features))

    @classmethod
    def restored(cls, state: ScorerState, head: nn.Linear) -> Self:
        scorer = cls(state.names, head, state.settings, state.device, state.method_state)
        scorer.state = state
        return scorer

    def clone(self, names: Iterable[str], tuned: Tuned | None = None, head: nn.Linear | None = None) -> Self:
        """One that is not fitted, and like this one in what is not given."""
        scorer = type(self)(names, head or self._head, self.settings, self.device, self.state.method_state)
        scorer.state = replace(scorer.state, tuned=self.state.tuned if tuned is None else tuned)
        return scorer

    def fit(self, known: KnownImages) -> Self:
        """Gathers the statistics that the scores share, then runs each score's own `fit`."""
        statistics = known.statistics
        if statistics is None and needs_statistics(self.names):
            labels = torch.cat([labels for _, labels in known.training.chunks()])
            features = (activations["features"] for activations, _ in known.training.chunks())
            statistics = Statistics.gather(features, labels, len(self._weight), known.seed, self.device)
        fitted: dict[str, Tensor] = {}
        for name, score in parts_of(self.names).items():
            if score.fit:
                images = known.of_kind(score.fit_on)
                with _naming(name), seeded(known.seed, self.device):
                    tensors = score.fit(self._training_set(name, images, statistics))
                if not isinstance(tensors, Mapping) or not all(map(torch.is_tensor, tensors.values())):
                    raise InputError(f"The fit of the score {name} must return a dictionary of tensors.")
                fitted |= with_prefix(name, {key: each.detach() for key, each in tensors.items()})
        head = known.kernel_head
        if head is None and needs_kernel_head(self.names):
            rows, labels = all_rows(known.training)
            groups, floor = np.arange(len(labels)), self.settings.kernel_floor
            head, _ = fit_kernel_head(rows, labels, len(self._weight), groups, known.seed, self.device, floor)
        fitted = _placed(fitted, self.device)
        self.state = replace(self.state, statistics=statistics, fitted=fitted, kernel_head=head)
        return self

    def score(
        self, activations: Mapping[str, Tensor], names: Iterable[str] | None = None
    ) -> dict[str, np.ndarray]:
        """The scores `names`, or all."""
        names = self.names if names is None else tuple(dict.fromkeys(names))
        count = len(activations["features"])
        table = torch.empty(len(names), count, dtype=torch.float64, device=self.device)
        for rows, block in self._blocks(activations):
            table[:, rows] = torch.stack(list(self.score_at_once(block, names).values()))
        return dict(zip(names, table.cpu().numpy(), strict=True))

    def score_at_once(self, activations: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        """With no loop over blocks, so that it can be traced for any number of images."""
        state, names = self.state, list(names)
        outputs = self._outputs(activations, state.statistics, state.fitted)
        if "kernel_outputs" in activations:
            outputs.kernel = activations["kernel_outputs"].double(), activations["kernel_deviation"]
        elif state.kernel_head and needs_kernel_head(names):
            outputs.kernel = state.kernel_head(outputs.features)
        return compute_scores(names, outputs, state.tuned)

    def save(self, files: ScorerFiles) -> dict[str, Any]:
        """Writes the tensors. Returns the metadata that `load` needs."""
        statistics, fitted = self.state.statistics, dict(self.state.fitted)
        if head := self.state.kernel_head:
            fitted |= with_prefix(KERNEL_HEAD, vars(head))
        if statistics:
            statistics.save(files.statistics_file)
        if fitted:
            write_tensors(files.fitted_file, fitted, {})
        return {"tuned": self.state.tuned, "bank": list(statistics.whole_bank) if statistics else []}

    def load(self, files: ScorerFiles, metadata: Mapping[str, Any]) -> Self:
        """Takes what a scorer of these scores, or of more, has saved."""
        command = f"fastood eval {files.folder}"
        statistics, fitted = None, dict[str, Tensor]()
        if needs_statistics(self.names):
            statistics = Statistics.load(files.statistics_file, self.device, f"Write it again: {command}")
            statistics = statistics.with_whole_bank(_whole_bank(files, metadata.get("bank", [])))
        with_fit = [name for name, score in parts_of(self.names).items() if score.fit]
        with_fit += [KERNEL_HEAD] * needs_kernel_head(self.names)
        if with_fit and files.fitted_file.exists():
            fitted = _placed(read_tensors(files.fitted_file, f"Write it again: {command}")[0], self.device)
        if unfitted := [name for name in with_fit if not below_prefix(name, fitted)]:
            raise InputError(f"{files.folder} has nothing fitted for {unfitted[0]}. Run: {command}")
        head = None
        if KERNEL_HEAD in with_fit:
            tensors = {key: fitted.pop(f"{KERNEL_HEAD}.{key}") for key in below_prefix(KERNEL_HEAD, fitted)}
            head = KernelHead(**tensors)
        tuned = metadata.get("tuned", {})
        self.state = replace(self.state, tuned=tuned, statistics=statistics, fitted=fitted, kernel_head=head)
        return self

    def settings_of(self, name: str) -> EvalSettings:
        return self.settings.model_copy(update=self.state.tuned.get(name))

    def odin_step(self, names: Iterable[str]) -> tuple[float, float] | None:
        """The temperature and epsilon of the one step that these scores share, if any needs it."""
        takers = [self.settings_of(name) for name in parts_of(names) if needs_perturbation([name])]
        return (takers[0].temperature, takers[0].epsilon) if takers else None

    def applies(self, name: str, activations: Mapping[str, Tensor], statistics: Statistics | None) -> bool:
        """Whether the settings of a score make sense for this network and these statistics."""
        if (applies := SCORES[name].applies) is None:
            return True
        _, block = next(self._blocks(activations))
        return bool(applies(_declared(name, self._outputs(block, statistics, {}), self.state.tuned)))

    def _placed_method_state(self) -> nn.Module | None:
        """A copy in float64, like all that a score is given."""
        if not (readers := [name for name in self.names if needs_state([name])]):
            return None
        with _naming(readers[0]):
            module = self.state.method_state() if self.state.method_state else nn.Module()
            if not (module.state_dict() or list(module.children())):
                raise InputError(
                    "It reads the state of the method that trained this network, which has none."
                )
        return copy_of(module).to(self.device).double().requires_grad_(False).eval()

    def _training_set(
        self, name: str, images: LabelledFeatures, statistics: Statistics | None
    ) -> TrainingSet:
        def blocks() -> Iterator[tuple[Outputs, Tensor]]:
            for activations, labels in images.chunks():
                for rows, block in self._blocks(activations):
                    outputs = replace(self._outputs(block, statistics, {}), perturbed=None)
                    yield _declared(name, outputs, self.state.tuned), labels[rows].to(self.device, copy=True)

        classes, width = self._weight.shape
        return TrainingSet(images.count, classes, width, self.settings_of(name), blocks)

    def _blocks(self, activations: Mapping[str, Tensor]) -> Iterator[tuple[slice, dict[str, Tensor]]]:
        for start in range(0, len(activations["features"]), self._rows):
            rows = slice(start, start + self._rows)
            # A copy is aligned as a file's tensor may not be, and the CPU's products round by alignment.
            yield rows, {key: each[rows].to(self.device, copy=True) for key, each in activations.items()}

    def _outputs(
        self, block: Mapping[str, Tensor], statistics: Statistics | None, fitted: Mapping[str, Tensor]
    ) -> Outputs:
        with torch.autocast(self.device.type, enabled=False):  # The caller's would round the logits.
            logits = self._head(block["features"]).double()
            # A run of format 1 kept these logits, and not their features.
            perturbed = block.get("perturbed_logits")
            if "perturbed_features" in block:
                perturbed = self._head(block["perturbed_features"])
        return Outputs(
            features=block["features"].double(),
            logits=logits,
            head_weight=self._weight,
            head_bias=self._bias,
            settings=self.settings,
            perturbed=None if perturbed is None else perturbed.double(),
            statistics=statistics,
            fitted=fitted,
            method_state=self._method_state,
            early=block["early_features"].double() if "early_features" in block else None,
            image=block["image_statistics"].double() if "image_statistics" in block else None,
            nudged=block["nudged_features"].double() if "nudged_features" in block else None,
        )


def compute_scores(names: Iterable[str], outputs: Outputs, tuned: Tuned | None = None) -> dict[str, Tensor]:
    """`J+cos` is the sum of the two, with no weights (Ravikumar et al., eq. 7)."""
    names = list(names)
    terms = {name: _compute(name, outputs, tuned or {}) for name in parts_of(names)}
    parts = {name: name.split("+") for name in names}
    return {name: sum((terms[part] for part in rest), terms[first]) for name, (first, *rest) in parts.items()}


def _declared(name: str, outputs: Outputs, tuned: Tuned) -> Outputs:
    """A score gets what it declares and no more, so it works alone as it does beside others."""
    needs = SCORES[name].needs
    return outputs.copied(
        settings=outputs.settings.model_copy(update=tuned[name]) if name in tuned else outputs.settings,
        fitted=below_prefix(name, outputs.fitted),
        statistics=outputs.statistics if needs_statistics([name]) else None,
        early=outputs.early if "early" in needs else None,
        image=outputs.image if "image" in needs else None,
        perturbed=outputs.perturbed if "perturbation" in needs else None,
        nudged=outputs.nudged if "nudge" in needs else None,
        method_state=outputs.method_state if "state" in needs else None,
        kernel=outputs.kernel if "kernel" in needs else None,
    )


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The score {name}: {error}") from None


def _compute(name: str, outputs: Outputs, tuned: Tuned) -> Tensor:
    with _naming(name):
        values = SCORES[name](_declared(name, outputs, tuned))
    count = outputs.features.shape[0]
    if not isinstance(values, Tensor | np.ndarray) or values.shape != (count,):
        got = list(values.shape) if isinstance(values, Tensor | np.ndarray) else type(values).__name__
        raise InputError(f"The score {name} returned {got} for {count} images. Return one number for each.")
    return torch.as_tensor(values).detach().to(outputs.features)


def _placed(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: each.to(device) for name, each in tensors.items()}


def _whole_bank(files: ScorerFiles, names: list[str]) -> dict[str, Tensor]:
    paths = [files.features / Path(name).name for name in names]
    if not all(path.exists() for path in paths):
        raise InputError(
            f"With eval.whole_bank, {files.features} holds the bank, and files of it are gone. "
            f"Make them again: fastood eval {files.folder}"
        )
    return {path.name: read_tensors(path)[0]["features"] for path in paths}
