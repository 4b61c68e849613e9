"""The search of each score's grid, on validation images alone. Every rank takes part."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.metrics.ood import detection_metrics
from fastood.models.single_pass import Activations, OdinStep
from fastood.scores.registry import Score, needs_nudge, needs_perturbation, parts_of
from fastood.scores.scorer import KnownImages, Scorer
from fastood.system.terminal import note

STEP_KEYS = ("temperature", "epsilon")
TIE = 1e-12  # Equal rankings can differ by the rounding of their area.
Sets = list[list[Activations]]  # The chunks of the known validation images, then of each novel set.


class Tuner:
    """`validation` has the known validation images' features."""

    def __init__(
        self, store: FeatureStore, scorer: Scorer, known: KnownImages, validation: list[Activations]
    ) -> None:
        self.store, self.scorer, self.known = store, scorer, known
        novel = [self._pass(name, each, None) for name, each in store.splits.val_ood.items()]
        self._unperturbed = [validation, *novel]

    def run(self, spared: Sequence[str] = ()) -> tuple[Scorer, dict[str, dict[str, Any]]]:
        """A scorer with the best settings; and those, with their `auroc`, of each score that has a grid."""
        tuned, choices = {}, {}
        step: dict[str, Any] = {}
        for name, score in parts_of(self.scorer.names).items():
            perturbed = needs_perturbation([name])
            # The images take one step, so the first score that needs it chooses it for all.
            keys = step if perturbed else {}
            grid = {key: values for key, values in self._grid(score).items() if key not in keys}
            if grid and name not in spared:
                choices[name] = self._search(name, grid, keys)
                keys = keys | choices[name]["settings"]
            if keys:
                tuned[name] = keys
            if perturbed:
                step = {key: keys.get(key, getattr(self.scorer.settings, key)) for key in STEP_KEYS}
        return self.scorer.clone(self.scorer.names, tuned), choices

    def _grid(self, score: Score) -> dict[str, Sequence[Any]]:
        return {**score.grid, **{k: v for k, v in self.scorer.settings.grid.items() if k in score.settings}}

    def _search(self, name: str, grid: Mapping[str, Sequence[Any]], fixed: dict[str, Any]) -> dict[str, Any]:
        best: dict[str, Any] = {"settings": {}, "auroc": None}
        step, sets = None, self._unperturbed
        for point in _points(grid):
            trial = self.scorer.clone([name], {name: fixed | point})
            if trial.odin_step([name]) != step:
                step = trial.odin_step([name])
                subsets = {"validation": self.store.splits.validation, **self.store.splits.val_ood}
                sets = [self._pass(title, subset, step) for title, subset in subsets.items()]
            auroc = self.store.ranks.on_first(partial(self._auroc, trial, name, sets))
            if auroc is not None and (best["auroc"] is None or auroc > best["auroc"] + TIE):
                best = {"settings": point, "auroc": auroc}
        if best["auroc"] is None:
            note(f"No point of the grid of {name} applies here, so it keeps the recipe's settings.")
        return best

    def _auroc(self, trial: Scorer, name: str, sets: Sets) -> float | None:
        """The unweighted mean over the novel sets; None where the settings cannot apply."""
        if not trial.applies(name, sets[0][0], self.known.statistics):
            return None
        trial.fit(self.known)
        known, *novel = (np.concatenate([trial.score(each)[name] for each in own]) for own in sets)
        if not all(np.isfinite(scores).all() for scores in (known, *novel)):
            return None
        return float(np.mean([detection_metrics(known, each)["auroc"] for each in novel]))

    def _pass(self, title: str, subset: Subset, step: OdinStep | None) -> list[Activations]:
        return self.store.collect(title, subset, step, step is None, needs_nudge(self.scorer.names))


def _points(grid: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """The first key varies fastest, and the first point wins a tie, as in OpenOOD."""
    for values in product(*reversed(list(grid.values()))):
        yield dict(zip(grid, reversed(values), strict=True))
