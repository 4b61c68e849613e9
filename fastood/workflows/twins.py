"""A run that differs from a trained one only in its evaluation starts where that one's training ended."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import atomic_write
from fastood.system.terminal import note
from fastood.workflows.sweep_state import AFTER_TRAINING


def take_training(run: Run, recipe: Recipe, fingerprints: dict[str, str], twins: Iterable[Run]) -> None:
    """For a process that has the lock of `run`. The files are copied, so that either run may be deleted."""
    if run.holds_work:
        return
    data = {key: each for key, each in fingerprints.items() if not key.startswith(AFTER_TRAINING)}
    for twin in twins:
        if not (twin.model_file.exists() and (last := sorted(twin.checkpoints.glob("*.safetensors"))[-1:])):
            continue
        if not twin.split_file.exists():  # An earlier release may have trained on other images.
            continue
        with suppress(InputError):  # Its folder holds something else.
            own = twin.recipe()
            twin.check_same(
                recipe.model_copy(update={key: getattr(own, key) for key in AFTER_TRAINING}), data
            )
            note(f"Taking the training of {twin.folder}.")
            for file in (
                *twin.features.glob("*.safetensors"),
                *twin.folder.glob(twin.inputs_file.name),
                *last,
            ):
                with file.open("rb") as old, atomic_write(run.folder / file.relative_to(twin.folder)) as new:
                    shutil.copyfileobj(old, new)
            return
