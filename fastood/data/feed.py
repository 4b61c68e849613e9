"""Runs a plan: sources give the pixels, the kernel makes the images and targets."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fastood.data.plan import Plan
from fastood.data.reading_ahead import Steps
from fastood.data.sources import Source
from fastood.kernels import rows as col
from fastood.kernels.mixer import Mixer


def feed(plan: Plan, sources: Sequence[Source], mixer: Mixer) -> Generator[tuple[Tensor, Tensor], None, None]:
    """`sources` are those of the known images and, if the plan draws any, the outliers. Uses `plan` up."""
    draws = plan.draws
    # Side by side, since masks are slow on a plan's columns.
    indices, origins = (
        np.column_stack([draws[:, 0, column], draws[:, 1, column]]).ravel()
        for column in (col.INDEX, col.SOURCE)
    )
    with ExitStack() as stack:
        streams = []
        for number, source in enumerate(sources):
            ours = np.flatnonzero(origins == number)
            wanted = indices[ours]
            check_indices(wanted, source)
            places, steps = source.serve(wanted, np.searchsorted(ours, 2 * plan.bounds))
            if places is not wanted:
                indices[ours] = places
                draws[..., col.INDEX] = indices.reshape(-1, 2)
            streams.append(stack.enter_context(closing(steps)))
        yield from mix_steps(plan, streams, mixer)


def mix_steps(
    plan: Plan, streams: Sequence[Steps], mixer: Mixer
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """Each stream has a source's packs, into which the plan's indices point."""
    rows = torch.from_numpy(plan.rows).to(mixer.device)  # The only upload of a resident epoch.
    for (start, stop), *pixels in zip(pairwise(plan.bounds.tolist()), *streams, strict=True):
        yield mixer(rows[start:stop], pixels[0], pixels[-1])


def check_indices(indices: np.ndarray, source: Source) -> None:
    """The kernels check no bounds."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(source.beton):
        raise IndexError(f"the plan names an image that {source.beton.path} lacks")
