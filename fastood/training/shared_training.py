"""A run that differs from a trained one only in its evaluation starts where that one's training ended."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import atomic_write
from fastood.system.terminal import note

AFTER_TRAINING = ("eval", "detector")  # The groups of keys that training does not read.


def take_training(
    run: Run, recipe: Recipe, fingerprints: dict[str, str], sharing_runs: Iterable[Run]
) -> None:
    """For a process that has the lock of `run`. The files are copied, so that either run may be deleted."""
    if run.holds_work:
        return
    data = {key: each for key, each in fingerprints.items() if not key.startswith(AFTER_TRAINING)}
    for other in sharing_runs:
        if not (other.model_file.exists() and (last := sorted(other.checkpoints.glob("*.safetensors"))[-1:])):
            continue
        if not other.split_file.exists():  # An earlier release may have trained on other images.
            continue
        with suppress(InputError):  # Its folder holds something else.
            own = other.recipe()
            other.check_same(
                recipe.model_copy(update={key: getattr(own, key) for key in AFTER_TRAINING}), data
            )
            note(f"Taking the training of {other.folder}.")
            features = other.features.glob("*.safetensors")
            for file in (*features, *other.folder.glob(other.inputs_file.name), *last):
                with file.open("rb") as old, atomic_write(run.folder / file.relative_to(other.folder)) as new:
                    shutil.copyfileobj(old, new)
            return
