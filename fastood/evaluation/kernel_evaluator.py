"""An evaluation with a kernel head, which can score each of its images as if it had never seen it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastood.data.subset import Subset
from fastood.evaluation.choosing import Trial, among, kept_classes
from fastood.evaluation.evaluator import Evaluation, Evaluator, ScoreTable
from fastood.evaluation.probability import best_temperature
from fastood.evaluation.same_photograph import same_photograph_pairs
from fastood.images.near_duplicates import first_alike, group_ids_of, pairs_with
from fastood.models.single_pass import Activations, OdinStep
from fastood.recipe import Recipe
from fastood.scores.kernel import LIKE_NOTHING, head_score
from fastood.scores.kernel_head import BLOCK, KernelHead, LeftOut, fit_kernel_head
from fastood.scores.registry import KERNEL_HEAD, KERNEL_SCORES, needs_kernel_head
from fastood.scores.scorer import KnownImages, all_rows
from fastood.system.seeds import Stream, generator

DOUBT = 0.2  # By which another class's output must pass that of the label, whose target is 1.
MOST_DOUBTFUL = 1000
TRIAL_IMAGES, TRIAL_IMAGES_A_CLASS = 1000, 10  # The forecast takes a sample of the larger number.
LATE_CROPS = 0.2  # The share of the images that may turn out to be crops after the split, without a warning.


class KernelEvaluator(Evaluator):
    """The head is fitted on the training and the validation images. Only the first rank has it.

    Where the backbone was trained on none of them, they can all set the thresholds.
    """

    def __init__(self, recipe: Recipe, *arguments: Any) -> None:
        super().__init__(recipe, *arguments)
        has_seen_images = recipe.model.init or self.splits.assignment.inherited
        self._images_are_unseen = recipe.model.freeze and not has_seen_images
        # A validation file is more like fresh images than the training images are.
        self._training_is_like_fresh = self._images_are_unseen and not self.splits.files.val
        self._head: KernelHead
        self._left_out: LeftOut
        self._doubtful: list[dict[str, Any]] = []
        self._warnings: list[str] = []

    def run(self, statistics_file: Path | None) -> Evaluation:
        evaluation = super().run(statistics_file)
        if not self.store.ranks.first:
            return evaluation
        doubtful = sorted(self._doubtful, key=lambda each: -each["margin"])[:MOST_DOUBTFUL]
        return replace(evaluation, left_out=self._left_out, doubtful=doubtful, warnings=self._warnings)

    def _fit(self, known: KnownImages, validation: list[Activations]) -> dict[str, dict[str, Any]]:
        subsets = self.splits.train, self.splits.validation
        groups = self.splits.groups(*subsets)

        def fit() -> None:
            features, labels = all_rows(known.training, known.validation)
            joined = self._with_crops(groups, features)
            self._head, self._left_out = self._fit_head(features, labels, len(self.classes), joined)
            by_subset = self._left_out.outputs.split(list(map(len, subsets)))
            for subset, outputs in zip(subsets, by_subset, strict=True):
                self._note_doubts(subset, outputs)

        self.store.ranks.on_first(fit)
        if self.store.ranks.first:
            known = replace(known, kernel_head=self._head)
        return super()._fit(known, validation)

    def _fit_head(
        self, features: Tensor, labels: Tensor, classes: int, groups: np.ndarray
    ) -> tuple[KernelHead, LeftOut]:
        seed, device = self.splits.seed, self.store.device
        return fit_kernel_head(features, labels, classes, groups, seed, device, self.settings.kernel_floor)

    def _with_crops(self, groups: np.ndarray, features: Tensor) -> np.ndarray:
        """`fastood build` has found them before the split. In any other file they are found now."""
        train, validation = self.splits.train, self.splits.validation
        if train.beton.catalog.groups_complete or not self._images_are_unseen:
            return groups
        if validation.beton is train.beton:
            train = Subset(train.beton, np.concatenate([train.indices, validation.indices]))
        pairs = same_photograph_pairs(train, features[: len(train)].numpy())
        joined = group_ids_of(len(groups), pairs_with(first_alike(groups)), pairs)
        before, after = len(np.unique(groups)), len(np.unique(joined))
        if before - after > LATE_CROPS * before:
            self._warnings.append(
                f"{before - after:,} images are other crops of one before them. The thresholds count those "
                "once, but more may lie among the test images, and flatter the figures. `fastood build` "
                "keeps them together."
            )
        return joined

    def _validation_scores(
        self, held: list[Activations], names: list[str], step: OdinStep | None
    ) -> ScoreTable:
        table = super()._validation_scores(held, names, step)
        if held and (own := [name for name in names if needs_kernel_head([name])]):
            features = {"features": torch.cat([each["features"] for each in held])}
            table |= self.scorer.score(features | self._left_out.of(slice(len(self.splits.train), None)), own)
        return table

    def _forecast(
        self, validated: ScoreTable, novel: list[ScoreTable], images: KnownImages, leaves_out: bool
    ) -> dict[str, Any] | None:
        if self._training_is_like_fresh:
            validated = validated | {KERNEL_HEAD: _fresh_scores(self._left_out)}
        return super()._forecast(validated, novel, images, leaves_out)

    def _left_out_trials(self, images: KnownImages, leaves_out: bool) -> list[Trial]:
        """The kernel head alone needs no validation images for these."""
        if self.candidates != [KERNEL_HEAD]:
            return super()._left_out_trials(images, leaves_out)
        features, labels = all_rows(images.training, images.validation)
        most = max(TRIAL_IMAGES, TRIAL_IMAGES_A_CLASS * len(labels.unique()))
        rows = np.sort(generator(images.seed, Stream.BANK).permutation(len(labels))[:most])
        features, labels, groups = features[rows], labels[rows], self._left_out.groups[rows]
        trials, device = [], self.store.device
        for kept in kept_classes(labels):
            is_known = torch.isin(labels, kept)
            own = among(kept, (features, labels))
            head, left_out = self._fit_head(*own, len(kept), groups[is_known.numpy()])
            novel = [head_score(*head(block.to(device))).cpu() for block in features[~is_known].split(BLOCK)]
            scores = {KERNEL_HEAD: _fresh_scores(left_out)}, {KERNEL_HEAD: torch.cat(novel).numpy()}
            trials.append(Trial(*scores, labels[~is_known].numpy()))
        return trials

    def _takes_all(self, gates: list[str]) -> bool:
        """Whether the training images set the thresholds too."""
        return self._training_is_like_fresh and set(gates) <= set(KERNEL_SCORES)

    def _validates(self, gates: list[str]) -> bool:
        return super()._validates(gates) or self._takes_all(gates)

    def _from_validation(
        self, validated: ScoreTable, images: KnownImages, gates: list[str]
    ) -> tuple[ScoreTable, float | None]:
        if not needs_kernel_head(gates):
            return super()._from_validation(validated, images, gates)
        left_out, takes_all = self._left_out, self._takes_all(gates)
        start = 0 if takes_all else len(self.splits.train)
        is_fair = left_out.like_fresh[start:]
        rows = start + np.flatnonzero(is_fair if is_fair.any() else ~is_fair)
        features, labels = (each[rows] for each in all_rows(images.training, images.validation))
        if gates[0] == KERNEL_HEAD:
            table, temperature = self._by_outputs(left_out.outputs[rows], labels)
        else:
            table, temperature = self._classified(features, labels)
        scores = left_out.scores() if takes_all else validated
        table |= {name: scores[name][rows - start] for name in gates}
        return table | {"row": rows, "group": left_out.groups[rows]}, temperature

    def _classified(self, features: Tensor, labels: Tensor) -> tuple[ScoreTable, float | None]:
        if self._verdict_score != KERNEL_HEAD:
            return super()._classified(features, labels)
        return self._by_outputs(self._outputs(features), labels)

    def _by_outputs(self, outputs: Tensor, labels: Tensor) -> tuple[ScoreTable, float | None]:
        return self._named(labels, outputs.argmax(1)), best_temperature(outputs.double(), labels)

    def _outputs(self, features: Tensor) -> Tensor:
        blocks = (each.to(self.store.device) for each in features.split(BLOCK))
        return torch.cat([self._head.outputs(each).float().cpu() for each in blocks])

    def _predictions(self, chunk: Subset, features: Tensor, is_known: bool) -> Tensor:
        names_class = self._verdict_score == KERNEL_HEAD
        if is_known or names_class:
            outputs = self._outputs(features)
            if is_known:
                self._note_doubts(chunk, outputs)
            if names_class:
                return outputs.argmax(1)
        return super()._predictions(chunk, features, is_known)

    def _unrelated(self, names: Sequence[str]) -> ScoreTable:
        # With one class both gates have one score, so only a stand-in keeps them apart.
        if not self.splits.calibration and len(self.classes) == 1 and tuple(names) == KERNEL_SCORES:
            return {name: np.array([value]) for name, value in LIKE_NOTHING.items()}
        return super()._unrelated(names)

    def _note_doubts(self, images: Subset, outputs: Tensor) -> None:
        """`outputs` are those of a head that has not seen these images."""
        columns = {name: at for at, name in enumerate(self.classes)}
        labels = torch.tensor([columns[name] for name in images.class_names.tolist()], dtype=torch.int64)
        best, given = outputs.max(1)
        margins = (best - outputs.gather(1, labels[:, None])[:, 0]).numpy()
        rows = np.flatnonzero(margins > DOUBT)
        for row, name in zip(rows, images[rows].source_names.tolist(), strict=True):
            self._doubtful.append(
                {
                    "file": str(images.beton.path),
                    "index": int(images.indices[row]),
                    "name": name,
                    "label": self.classes[int(labels[row])],
                    "prediction": self.classes[int(given[row])],
                    "margin": float(margins[row]),
                }
            )


def _fresh_scores(left_out: LeftOut) -> np.ndarray:
    return left_out.scores()[KERNEL_HEAD][left_out.like_fresh]
