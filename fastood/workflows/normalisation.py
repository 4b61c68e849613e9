"""The mean and deviation that a run's starting weights were trained with."""

import numpy as np

from fastood.models.backbones import pretrained_normalisation
from fastood.models.weights import read_model
from fastood.recipe import Recipe
from fastood.runs.folder import Run

KEYS = ("mean", "std")
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]


def starting_run(recipe: Recipe) -> Run | None:
    """Of a sweep's folder, the run with this seed."""
    if (init := recipe.model.init) is None:
        return None
    of_this_seed = init / f"seed-{recipe.seed}"
    return Run(of_this_seed if of_this_seed.is_dir() and not Run(init).started else init)


def with_normalisation(recipe: Recipe) -> Recipe:
    """Where the recipe gives none, pretrained weights give theirs. A run keeps what it began with."""
    open_keys = [key for key in KEYS if key not in recipe.data.model_fields_set]
    if not recipe.model.pretrained or not open_keys:
        return recipe
    if (run := Run(recipe.output)).started:
        figures = run.recipe().data.model_dump(include=set(KEYS))
    elif own := _of_the_weights(recipe):
        figures = dict(zip(KEYS, own, strict=True))
    else:
        return recipe
    data = recipe.data.model_copy(update={key: figures[key] for key in open_keys})
    return recipe.model_copy(update={"data": data})


def normalisation_warnings(recipe: Recipe) -> list[str]:
    own, used = _of_the_weights(recipe), (recipe.data.mean, recipe.data.std)
    if own is None or np.allclose(own, used, atol=2e-3):
        return []
    origin = "model.init" if recipe.model.init else recipe.model.name
    return [
        f"{origin} was trained with data.mean={list(own[0])} data.std={list(own[1])}, but this run has "
        f"{list(used[0])} and {list(used[1])}. Unless you mean that, set both, in a new output."
    ]


def _of_the_weights(recipe: Recipe) -> Normalisation | None:
    if run := starting_run(recipe):
        if not run.model_file.exists():  # Starting the run says why.
            return None
        steps = read_model(run.model_file)[1].preprocessing
        return steps.mean, steps.std
    return pretrained_normalisation(recipe.model.name) if recipe.model.pretrained else None
