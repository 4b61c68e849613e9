"""The search of each score's grid, on validation images alone. Every rank takes part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from fastood.data.splits import Subset
from fastood.evaluation.store import FeatureStore
from fastood.models.single_pass import Activations, OdinStep
from fastood.scores.registry import Score, needs_perturbation, parts_of
from fastood.scores.scorer import Scorer
from fastood.system.terminal import note

STEP_KEYS = ("temperature", "epsilon")
TIE = 1e-12  # Equal rankings can differ by the rounding of their area.
Sets = list[list[Activations]]  # The stretches of the known validation images, then of each novel set.


class Tuner:
    """`validation` has the known validation images' features, and `fit` runs a score's own fit again."""

    def __init__(
        self, store: FeatureStore, scorer: Scorer, validation: list[Activations], fit: Callable[[str], None]
    ) -> None:
        self.store, self.scorer, self._fit = store, scorer, fit
        self._plain = [
            validation,
            *(self._pass(name, each, None) for name, each in store.splits.val_ood.items()),
        ]

    def run(self, spared: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
        """Sets `scorer.tuned`. Returns the `settings` and validation `auroc` of each score with a grid."""
        choices = {}
        step: dict[str, Any] = {}
        for name, score in parts_of(self.scorer.names).items():
            perturbed = needs_perturbation([name])
            # The images take one step, so the first score that needs it chooses it for all.
            fixed = step if perturbed else {}
            self.scorer.tuned[name] = fixed
            if grid := {
                key: each
                for key, each in self._grid(score).items()
                if key not in fixed and name not in spared
            }:
                choices[name] = self._search(name, grid, fixed)
                self.scorer.tuned[name] = fixed | choices[name]["settings"]
            if perturbed:
                step = {key: getattr(self.scorer.settings_of(name), key) for key in STEP_KEYS}
        self.scorer.tuned = {name: keys for name, keys in self.scorer.tuned.items() if keys}
        return choices

    def _grid(self, score: Score) -> dict[str, Sequence[Any]]:
        return {**score.grid, **{k: v for k, v in self.scorer.settings.grid.items() if k in score.settings}}

    def _search(self, name: str, grid: Mapping[str, Sequence[Any]], fixed: dict[str, Any]) -> dict[str, Any]:
        best: dict[str, Any] = {"settings": {}, "auroc": None}
        step, sets = None, self._plain
        for point in _points(grid):
            self.scorer.tuned[name] = fixed | point
            if self.scorer.odin_step([name]) != step:
                step = self.scorer.odin_step([name])
                subsets = {"validation": self.store.splits.validation, **self.store.splits.val_ood}
                sets = [self._pass(title, subset, step) for title, subset in subsets.items()]
            auroc = self.store.ranks.on_first(partial(self._auroc, name, sets))
            if auroc is not None and (best["auroc"] is None or auroc > best["auroc"] + TIE):
                best = {"settings": point, "auroc": auroc}
        if best["auroc"] is None:
            note(f"No point of the grid of {name} applies here, so it keeps the recipe's settings.")
        return best

    def _auroc(self, name: str, sets: Sets) -> float | None:
        """The unweighted mean over the novel sets; None where the settings cannot apply."""
        if not self.scorer.applies(name, sets[0][0]):
            return None
        self._fit(name)
        known, *novel = (np.concatenate([self.scorer(each, [name])[name] for each in own]) for own in sets)
        if not all(np.isfinite(scores).all() for scores in (known, *novel)):
            return None
        pooled = (np.concatenate([known, each]) for each in novel)
        return float(np.mean([roc_auc_score(np.arange(len(each)) < len(known), each) for each in pooled]))

    def _pass(self, title: str, subset: Subset, step: OdinStep | None) -> list[Activations]:
        stretches: list[Activations] = []
        self.store.visit(title, subset, stretches.append, step, keep=step is None)
        return stretches


def _points(grid: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """The first key varies fastest, and the first point wins a tie, as in OpenOOD."""
    for values in product(*reversed(list(grid.values()))):
        yield dict(zip(grid, reversed(values), strict=True))
