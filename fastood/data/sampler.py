"""Draws every random choice of an epoch ahead, for the global batch, and hands each rank its slice."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fastood.beton.catalog import Buckets
from fastood.data import draws
from fastood.data.framing import centre_corners
from fastood.data.growing import input_shapes, shrunk_frames
from fastood.data.plan import Plan, centred_plan, leave_unmixed
from fastood.data.splits import Splits
from fastood.data.views import Mixing, View, view_names
from fastood.kernels import rows as col
from fastood.system.errors import InputError
from fastood.system.preparation import Shape
from fastood.system.seeds import Stream, generator

# BatchNorm has no statistics of a single row.
MIN_ROWS = 2
LEAST_ALPHA = 1e-6  # Lambda is 0 or 1 by then, and far below it numba's draw never returns.
CUT_PROBABILITIES = {"linear": 0.0, "either": 0.5, "cut": 1.0}
QUARTER_TURNS = (
    0,
    col.TRANSPOSED | col.UPSIDE_DOWN,
    col.UPSIDE_DOWN | col.MIRRORED,
    col.TRANSPOSED | col.MIRRORED,
)


@dataclass(frozen=True)
class Batching:
    """How an epoch's images are put into batches."""

    shuffle: bool = True
    drop_last: bool = False
    min_rows: int = MIN_ROWS  # For each rank in each step.
    centred: bool = False  # Whether each image gets its central crop in place of a random one.

    def bounds(self, count: int, batch_size: int, world_size: int) -> np.ndarray:
        """Step `s` has the images `bounds[s]` to `bounds[s + 1]` of the epoch's order, over all ranks.

        Every rank has rows in every step, since the others would wait for ever for its gradients.
        """
        fewest = self.min_rows * world_size
        if min(batch_size, count) < fewest:
            raise InputError(
                f"{world_size} processes need {fewest} images a step, but optim.batch_size is {batch_size} "
                f"and the training split has {count}. Use fewer processes, or a larger batch."
            )
        if self.drop_last:
            return np.arange(0, count + 1, batch_size)
        # A last batch that is too short joins the one before it.
        return np.append(np.arange(0, count - fewest + 1, batch_size), count)


TRAINER_BATCHING = Batching()
# From the batches of an epoch to the steps and the epochs of the run, as `OptimSettings.length`.
RunLength = Callable[[int], tuple[int, int]]


class Sampler:
    def __init__(
        self,
        splits: Splits,
        views: Iterable[View],
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
        batching: Batching = TRAINER_BATCHING,
        length: RunLength | None = None,
    ) -> None:
        """Only an input that grows needs the run's `length`. Without it, the input has its full size."""
        self.splits, self.views, self.seed = splits, tuple(views), splits.seed
        self.names = view_names(self.views)
        self.labels = splits.targets(splits.train)
        self.batching = batching
        self.bounds = batching.bounds(len(self.labels), batch_size, world_size)
        self.epoch_size = int(self.bounds[-1])
        sizes = np.diff(self.bounds)
        self.own_starts = self.bounds[:-1] + sizes * rank // world_size
        self.own_sizes = sizes * (rank + 1) // world_size - sizes * rank // world_size
        self.shapes = input_shapes(splits, length(len(sizes))[1] if length else 1)

    def shape(self, epoch: int) -> Shape:
        return self.shapes[min(epoch, len(self.shapes) - 1)]

    def plan(self, epoch: int) -> Plan:
        """This rank's rows: a pure function of the recipe, the seed and the epoch."""
        anchors = self._order(epoch)[: self.epoch_size]
        shape = self.shape(epoch)
        anchor_draws = np.empty((len(anchors), col.DRAW), np.int32)
        self._draw(generator(self.seed, Stream.ANCHORS, epoch), shape, col.KNOWN, anchors, anchor_draws)
        if self.splits.data.augment.flip == "alternate":
            self._alternate_flips(epoch, anchors, anchor_draws)
        outliers, tables = self._outliers(epoch), []
        plain = [view for view in self.views if not view.mixing and not view.outliers]
        for number, view in enumerate(self.views):
            random = generator(self.seed, Stream.VIEW, epoch, number)
            rows = np.empty((len(anchors) * view.rows_per_image, col.ROW), np.int32)
            own_outliers, outliers = np.hsplit(outliers, [view.outliers_per_image])
            if view.outliers:
                self._draw(random, shape, col.OUTLIER, own_outliers.ravel(), rows[:, : col.DRAW])
            elif view in plain[1:]:  # With the shared crop, it would be a copy of the first.
                self._draw(random, shape, col.KNOWN, anchors, rows[:, : col.DRAW])
            else:
                rows[:, : col.DRAW] = anchor_draws  # As in the papers' code, the views share one crop.
            if mixing := view.mixing:
                partner_draws = rows[:, col.PARTNER : col.PARTNER + col.DRAW]
                if mixing.partner == "outlier":
                    self._draw(random, shape, col.OUTLIER, own_outliers.ravel(), partner_draws)
                else:
                    partners = self._partners(random, mixing, anchors)
                    self._draw(random, shape, col.KNOWN, partners, partner_draws)
                self._mix(random, shape, mixing, rows)
            else:
                leave_unmixed(rows)
            tables.append(rows)
        return self._own_slice(tables)

    @property
    def counts(self) -> dict[str, int]:
        """By view, the images in the beton that its rows come from."""
        files = self.splits.files
        return {
            name: len(files.outliers if view.outliers and files.outliers else files.train)
            for name, view in zip(self.names, self.views, strict=True)
        }

    def slices(self, step: int) -> dict[str, slice]:
        """Where each view lies among this rank's rows of a step."""
        slices, start = {}, 0
        for name, view in zip(self.names, self.views, strict=True):
            slices[name] = slice(start, start := start + view.rows_per_image * int(self.own_sizes[step]))
        return slices

    def _order(self, epoch: int) -> np.ndarray:
        if not self.batching.shuffle:
            return np.arange(len(self.labels))
        order = generator(self.seed, Stream.ORDER, epoch).permutation(len(self.labels))
        mixings = [view.mixing for view in self.views if view.mixing]
        if any(mixing.partner == "same_class" and mixing.partners == "batch" for mixing in mixings):
            return draws.order_in_pairs(order, self.labels, self.splits.train_buckets.offsets, self.bounds)
        return order

    def _alternate_flips(self, epoch: int, anchors: np.ndarray, out: np.ndarray) -> None:
        """Any two epochs in a row then show both sides of each image (Jordan, arXiv 2404.00498)."""
        first_sides = generator(self.seed, Stream.ANCHORS).integers(2, size=len(self.labels))
        out[:, col.FLIP] &= ~col.MIRRORED
        out[:, col.FLIP] |= (first_sides[anchors] + epoch) % 2 * col.MIRRORED

    def _outliers(self, epoch: int) -> np.ndarray:
        """[known images, outliers for each]: the epoch's stretch of an endless run of shuffled cycles."""
        per_image = sum(view.outliers_per_image for view in self.views)
        if not per_image:
            return np.empty((self.epoch_size, 0), np.int64)
        assert self.splits.outliers is not None
        pool, count = self.splits.outliers.indices, per_image * self.epoch_size
        first, skip = divmod(epoch * count, len(pool))
        cycles = range(first, first + math.ceil((skip + count) / len(pool)))
        shuffled = [generator(self.seed, Stream.OUTLIER_CYCLE, cycle).permutation(pool) for cycle in cycles]
        return np.concatenate(shuffled)[skip : skip + count].reshape(-1, per_image)

    def _partners(self, random: Generator, mixing: Mixing, anchors: np.ndarray) -> np.ndarray:
        groups, buckets = self.labels, self.splits.train_buckets
        if mixing.partner == "any_class":
            groups = np.zeros_like(self.labels)
            buckets = Buckets.of(groups, 1)
        partners = draws.independent_partners(random, anchors, groups, buckets.offsets, buckets.members)
        if mixing.partners == "batch":
            draws.batch_partners(anchors, groups, self.bounds, partners)
        return partners

    def _mix(self, random: Generator, shape: Shape, mixing: Mixing, rows: np.ndarray) -> None:
        runs = self.bounds if mixing.lambda_per == "batch" else np.arange(len(rows) + 1)
        alpha = max(float(mixing.alpha), LEAST_ALPHA)
        partner_alpha = max(float(mixing.partner_alpha or alpha), LEAST_ALPHA)
        draws.draw_mixes(random, runs, (alpha, partner_alpha), CUT_PROBABILITIES[mixing.mix], shape, rows)

    def _draw(self, random: Generator, shape: Shape, source: int, which: np.ndarray, out: np.ndarray) -> None:
        """`which` has positions in the training split or, for that `source`, the indices of outliers."""
        splits, augment = self.splits, self.splits.data.augment
        if source == col.KNOWN:
            file, indices, labels = splits.files.train, splits.train.indices[which], self.labels[which]
        else:
            assert splits.files.outliers is not None
            file, indices, labels = splits.files.outliers, which, np.full(len(which), col.UNIFORM)
        frames = splits.frames.of(file)
        if shape != self.shapes[-1]:
            frames = shrunk_frames(frames, shape[0], self.shapes[-1][0])
        if source == col.OUTLIER and not augment.outliers:
            out[:] = centred_plan(indices, frames[indices], shape, len(indices)).rows[:, : col.DRAW]
            out[:, col.SOURCE] = col.OUTLIER
            return
        pad = augment.pad * shape[0] // self.shapes[-1][0]
        jitter = (0.0, 0.0) if augment.has_operations else (augment.brightness, augment.saturation)
        draws.draw_images(
            random, source, indices, labels, frames, shape, pad, bool(augment.flip), jitter, out
        )
        if resized := augment.resized_crop:
            draws.draw_resized_crops(random, file.shapes, resized.scale, resized.ratio, shape, out)
        if self.batching.centred:
            resized_shapes = out[:, col.RESIZED_HEIGHT : col.RESIZED_WIDTH + 1]
            out[:, col.TOP : col.LEFT + 1] = centre_corners(resized_shapes, self.splits.input_shape)
        if augment.reflect:
            out[:, col.FLIP] |= col.REFLECTED
        if augment.quarter_turns:
            out[:, col.FLIP] ^= random.choice(QUARTER_TURNS, len(out))
        if augment.vertical_flip:
            out[:, col.FLIP] ^= random.choice([0, col.UPSIDE_DOWN], len(out))
        if augment.has_operations:
            out[:, col.SEED] = random.integers(1, 2**31, len(out))

    def _own_slice(self, tables: list[np.ndarray]) -> Plan:
        widths = [view.rows_per_image for view in self.views]
        if len(tables) == 1 and self.own_sizes.sum() == self.epoch_size:
            return Plan(tables[0], self.bounds * widths[0])
        pieces = [
            table[start * width : (start + size) * width]
            for start, size in zip(self.own_starts.tolist(), self.own_sizes.tolist(), strict=True)
            for table, width in zip(tables, widths, strict=True)
        ]
        return Plan(np.concatenate(pieces), np.append(0, np.cumsum(self.own_sizes)) * sum(widths))
