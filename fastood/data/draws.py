"""The sampler's inner loops, in numba. Images are positions in the training split."""

import numpy as np
from numba import njit
from numpy.random import Generator

from fastood.kernels import rows as col
from fastood.system.jit import cached_jit

# How far to look for an image whose class fits the last places of a batch.
LOOKAHEAD = 512
CROP_ATTEMPTS = 10  # torchvision's.

compiled = cached_jit(nogil=True)


@njit(inline="always")
def _below(random: Generator, count: int) -> int:
    return int(random.random() * count)


@compiled
def draw_images(
    random: Generator,
    source: int,
    indices: np.ndarray,
    labels: np.ndarray,
    frames: np.ndarray,
    crop: tuple[int, int],
    pad: int,
    flip: bool,
    jitter: tuple[float, float],
    draws: np.ndarray,
) -> None:
    """Fill `draws` [N, DRAW]. `frames` has a row for each image of the file."""
    factors = draws[:, col.BRIGHTNESS : col.SATURATION + 1]
    for at in range(len(draws)):
        draws[at, col.SOURCE], draws[at, col.INDEX], draws[at, col.LABEL] = source, indices[at], labels[at]
        for column in range(frames.shape[1]):
            draws[at, col.WINDOW_CORNER + column] = frames[indices[at], column]
        for axis in range(2):
            # Below zero, the crop is the larger, and the image lies somewhere within it.
            slack = draws[at, col.RESIZED_HEIGHT + axis] + 2 * pad - crop[axis]
            draws[at, col.TOP + axis] = min(slack, 0) + _below(random, abs(slack) + 1) - pad
        coins = _below(random, 4)
        draws[at, col.FLIP], draws[at, col.SATURATION_FIRST] = flip and coins & 1, coins >> 1
        for which in range(2):
            factor = 1.0
            if jitter[which] > 0:
                lowest = max(0.0, 1 - jitter[which])
                factor = lowest + random.random() * (1 + jitter[which] - lowest)
            factors[at, which] = np.float32(factor).view(np.int32)


@compiled
def draw_resized_crops(
    random: Generator,
    shapes: np.ndarray,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    crop: tuple[int, int],
    draws: np.ndarray,
) -> None:
    """Replace the crops of `draws` by torchvision's `RandomResizedCrop`. `shapes` are the file's."""
    least, most = np.log(ratio[0]), np.log(ratio[1])
    for at in range(len(draws)):
        full_height, full_width = shapes[draws[at, col.INDEX], 0], shapes[draws[at, col.INDEX], 1]
        for _ in range(CROP_ATTEMPTS):
            area = full_height * full_width * random.uniform(scale[0], scale[1])
            aspect = np.exp(random.uniform(least, most))
            height, width = round(np.sqrt(area / aspect)), round(np.sqrt(area * aspect))
            if 0 < height <= full_height and 0 < width <= full_width:
                top, left = _below(random, full_height - height + 1), _below(random, full_width - width + 1)
                break
        else:  # The largest central window of an allowed shape.
            height = max(1, min(full_height, round(full_width / ratio[0])))
            width = max(1, min(full_width, round(full_height * ratio[1])))
            top, left = (full_height - height) // 2, (full_width - width) // 2
        draws[at, col.WINDOW_CORNER], draws[at, col.WINDOW] = top * col.PAIR + left, height * col.PAIR + width
        draws[at, col.RESIZED_HEIGHT], draws[at, col.RESIZED_WIDTH] = crop
        draws[at, col.TOP] = draws[at, col.LEFT] = 0


@compiled
def draw_mixes(
    random: Generator,
    groups: np.ndarray,
    alphas: tuple[float, float],
    cut_chance: float,
    shape: tuple[int, int],
    rows: np.ndarray,
) -> None:
    """Draw one lambda, and for CutMix one box, for each run `rows[groups[i]:groups[i + 1]]`."""
    height, width = shape
    for group in range(len(groups) - 1):
        blend = lam = random.beta(alphas[0], alphas[1])
        top = bottom = left = right = 0
        # A certain choice takes no number from the generator.
        if cut_chance == 1 or (cut_chance > 0 and random.random() < cut_chance):
            box_height, box_width = round(height * np.sqrt(1 - lam)), round(width * np.sqrt(1 - lam))
            top, left = _below(random, height) - box_height // 2, _below(random, width) - box_width // 2
            bottom, right = min(top + box_height, height), min(left + box_width, width)
            top, left = max(top, 0), max(left, 0)
            blend, lam = 1.0, 1 - (bottom - top) * (right - left) / (height * width)
        for at in range(groups[group], groups[group + 1]):
            rows[at, col.BLEND] = np.float32(blend).view(np.int32)
            rows[at, col.LAMBDA] = np.float32(lam).view(np.int32)
            rows[at, col.BOX_TOP], rows[at, col.BOX_BOTTOM] = top, bottom
            rows[at, col.BOX_LEFT], rows[at, col.BOX_RIGHT] = left, right


@compiled
def independent_partners(
    random: Generator, anchors: np.ndarray, groups: np.ndarray, offsets: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """For each anchor another member of its bucket, uniformly; itself only if it is alone there."""
    partners = anchors.copy()
    for at, anchor in enumerate(anchors):
        start, last = offsets[groups[anchor]], offsets[groups[anchor] + 1] - 1
        if last > start:
            partner = members[start + _below(random, last - start)]
            partners[at] = members[last] if partner == anchor else partner
    return partners


@compiled
def batch_partners(anchors: np.ndarray, groups: np.ndarray, bounds: np.ndarray, partners: np.ndarray) -> None:
    """Within each batch, pair each anchor with the next of its group, in a ring.

    An anchor that is alone of its group in its batch keeps its entry in `partners`.
    """
    first, latest = np.full(groups.max() + 1, -1), np.full(groups.max() + 1, -1)
    for step in range(len(bounds) - 1):
        for at in range(bounds[step], bounds[step + 1]):
            group = groups[anchors[at]]
            if first[group] < bounds[step]:
                first[group] = at
            else:
                partners[latest[group]], partners[at] = anchors[at], anchors[first[group]]
            latest[group] = at


@compiled
def _group_size(left_in_class: int, room: int) -> int:
    """Two or three images of a class, leaving neither one of them nor one place alone; 0 if neither can."""
    if left_in_class == 1:
        return 0 if room == 2 else 1
    for size in (2, 3):
        if size <= min(left_in_class, room) and left_in_class - size != 1 and room - size != 1:
            return size
    return 0


@compiled
def order_in_pairs(
    shuffled: np.ndarray, labels: np.ndarray, offsets: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Reorder `shuffled` so that, where the counts allow, each image has a classmate in its batch."""
    queues, heads = np.empty_like(shuffled), offsets[:-1].copy()
    for image in shuffled:
        queues[heads[labels[image]]] = image
        heads[labels[image]] += 1
    heads = offsets[:-1].copy()
    order, placed = np.empty_like(shuffled), np.zeros(len(shuffled), np.bool_)
    filled = cursor = 0
    for end in bounds[1:]:
        while filled < end:
            while placed[shuffled[cursor]]:
                cursor += 1
            label = labels[shuffled[cursor]]
            size = min(offsets[label + 1] - heads[label], end - filled, 2)
            for image in shuffled[cursor : cursor + LOOKAHEAD]:
                if placed[image]:
                    continue
                candidate = labels[image]
                fitting = _group_size(offsets[candidate + 1] - heads[candidate], end - filled)
                if fitting:
                    label, size = candidate, fitting
                    break
            for _ in range(size):
                order[filled] = queues[heads[label]]
                placed[order[filled]] = True
                heads[label] += 1
                filled += 1
    return order
