"""What a recipe leaves open and its weights settle: the network, its normalisation, and the hub's commit."""

from pathlib import Path
from typing import Any

import numpy as np

from fastood.models.backbones import pretrained_config
from fastood.models.colours import Colours, UnusableProcessor, pretrained_colours
from fastood.models.hub import Origin
from fastood.models.hub_files import HUB
from fastood.models.weights import ModelCard, read_model
from fastood.recipe import Recipe
from fastood.recipe.reading import Tree
from fastood.runs.folder import Run
from fastood.system.errors import InputError

KEYS = {"mean", "std"}


def resolved(recipe: Recipe, source: str | None = None) -> Recipe:
    """With the keys that its weights settle, where it has none. A run keeps what it began with.

    `source` names weights that are being imported.
    """
    stated = stated_by(source) if source else {}
    recipe = _with_defaults(recipe, "model", stated.get("model", {}))
    if recipe.data.model_fields_set >= KEYS or not (stated or recipe.model.pretrained):
        return recipe
    if run := _begun(recipe):
        return _with_defaults(recipe, "data", run.recipe().data.model_dump(include=KEYS))
    return _with_defaults(recipe, "data", stated.get("data") or _normalisation(_starting_colours(recipe)))


def stated_by(source: str) -> Tree:
    """The recipe keys that a pretrained model of timm's, or a run's model.safetensors, knows of itself."""
    if card := card_of(source):
        model = {} if card.factory else {"name": card.name, "layers": card.layers}
        return {"model": model, "data": _normalisation(_colours_of(card))}
    if not Path(source).exists() and (config := pretrained_config(source)):
        name = f"{config.architecture}.{config.tag}" if config.tag else config.architecture
        return {"model": {"name": name}, "data": _normalisation(pretrained_colours(name))}
    return {}


def card_of(source: str) -> ModelCard | None:
    """None unless `source` is a run's model.safetensors."""
    try:
        return read_model(Path(source))[1]
    except (InputError, KeyError):  # A checkpoint has other facts.
        return None


def starting_run(recipe: Recipe) -> Run | None:
    """Of a sweep's folder, the run with this seed."""
    if (init := recipe.model.init) is None:
        return None
    of_this_seed = init / f"seed-{recipe.seed}"
    return Run(of_this_seed if of_this_seed.is_dir() and not Run(init).started else init)


def starting_origin(recipe: Recipe) -> Origin:
    """A run that has begun goes on from the same commit, wherever the branch has moved to since."""
    model = recipe.model
    if (run := _begun(recipe)) is None:
        return Origin(model.revision, faithful=model.name.startswith(HUB))
    kept = run.record().get("model", {})
    return Origin(kept.get("revision") or model.revision, faithful=kept.get("faithful", False))


def origin_record(card: ModelCard) -> dict[str, Any]:
    """What run.json keeps for `starting_origin`, since a run has no card until it is trained."""
    origin = card.origin
    if origin == Origin():
        return {}
    return {"model": {"revision": origin.revision, "faithful": origin.faithful}}


def normalisation_warnings(recipe: Recipe) -> list[str]:
    try:
        own, data = _starting_colours(recipe), recipe.data
    except UnusableProcessor as error:
        return [error.fault]
    if own is None or np.allclose((own.mean, own.std), (data.mean, data.std), atol=2e-3):
        return []
    subject = "model.init" if recipe.model.init else recipe.model.name
    return [
        f"{subject} was trained with data.mean={list(own.mean)} data.std={list(own.std)}, but this run has "
        f"{list(data.mean)} and {list(data.std)}. Unless you mean that, set both, in a new output."
    ]


def _begun(recipe: Recipe) -> Run | None:
    """The output, if it holds a run of this model."""
    if not (run := Run(recipe.output)).holds_work:
        return None
    then, now = run.recipe().model, recipe.model
    return run if (then.name, then.revision) == (now.name, now.revision) else None


def _starting_colours(recipe: Recipe) -> Colours | None:
    if run := starting_run(recipe):
        # Without that file, starting the run says what is wrong.
        return _colours_of(read_model(run.model_file)[1]) if run.model_file.exists() else None
    if recipe.model.pretrained:
        return pretrained_colours(recipe.model.name, starting_origin(recipe).revision)
    return None


def _colours_of(card: ModelCard) -> Colours:
    return Colours(card.preprocessing.mean, card.preprocessing.std)


def _normalisation(colours: Colours | None) -> Tree:
    return {"mean": colours.mean, "std": colours.std} if colours else {}


def _with_defaults(recipe: Recipe, group: str, values: Tree) -> Recipe:
    settings = getattr(recipe, group)
    unset = {key: value for key, value in values.items() if key not in settings.model_fields_set}
    return recipe.model_copy(update={group: settings.model_copy(update=unset)})
