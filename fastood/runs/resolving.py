"""What a recipe leaves open and its weights settle: the network, its input, and the hub's commit."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from fastood.methods.norms import T2FNorm
from fastood.models.backbones import pretrained_config
from fastood.models.colours import Colours, UnusableProcessor, pretrained_colours
from fastood.models.foreign_files import read_metadata
from fastood.models.hub import Origin
from fastood.models.hub_files import HUB, hub_file, using_transformers
from fastood.models.weights import OWN_POOLING, ModelCard, read_model
from fastood.models.zero_shot import input_side
from fastood.recipe import Recipe
from fastood.recipe.reading import Tree
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.preparation import Filter, Shape
from fastood.system.settings import Settings
from fastood.system.tensor_files import read_tensors

KEYS = {"mean", "std"}
KEPT_DATA_KEYS = {"keep_copies", "auto_resize", "interpolation"}


def resolved(recipe: Recipe, source: str | None = None) -> Recipe:
    """With the keys that its weights settle, where it has none. A run keeps what it began with.

    `source` names weights that are being imported.
    """
    if run := _begun(recipe):
        then = run.recipe()
        recipe = _with_defaults(recipe, "data", then.data.model_dump(include=KEPT_DATA_KEYS))
        augment = _filled(recipe.data.augment, then.data.augment.model_dump(include={"transform_outliers"}))
        recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"augment": augment})})
        recipe = _with_defaults(recipe, "detector", {"domain_score": then.detector.domain_score})
        recipe = _with_defaults(recipe, "eval", {"scores": then.eval.scores})
        recipe = _with_defaults(recipe, "method", migrate.method_defaults(recipe, run.record()))
    stated = stated_by(source) if source else {}
    recipe = _with_defaults(recipe, "model", stated.get("model", {}))
    recipe = _with_starting_options(recipe, source)
    recipe = _as_t2fnorm(recipe, stated["method"]["tau"]) if "method" in stated else recipe
    if recipe.model.zero_shot and not (recipe.data.resize or recipe.data.augment.crop):
        sized = recipe.data.model_copy(update={"resize": _own_side(recipe)})
        recipe = recipe.model_copy(update={"data": sized})
    if "interpolation" not in recipe.data.model_fields_set:
        recipe = _with_defaults(recipe, "data", {"interpolation": _starting_filter(recipe, source)})
    if recipe.data.model_fields_set >= KEYS or not (stated or recipe.model.init or _is_pretrained(recipe)):
        return recipe
    if run:
        return _with_defaults(recipe, "data", run.recipe().data.model_dump(include=KEYS))
    return _with_defaults(recipe, "data", stated.get("data") or _normalisation(_starting_colours(recipe)))


def stated_by(source: str) -> Tree:
    """The recipe keys that a checkpoint, or a pretrained model's name, tells."""
    if source.startswith(HUB):
        return {"model": {"name": source}}
    if card := card_of(source):
        model = {} if card.factory else {"name": card.name, "layers": card.layers}
        return {"model": model, "data": _normalisation(_colours_of(card))}
    if Path(source).is_file():
        metadata = read_metadata(Path(source))
        keys: Tree = {"data": _normalisation(metadata.colours)} if metadata.colours else {}
        if metadata.tau:
            keys |= {
                "method": {"name": "t2fnorm", "tau": metadata.tau},
                "eval": {"t2fnorm_tau": metadata.tau},
            }
        return keys
    if not Path(source).exists() and (config := pretrained_config(source)):
        name = f"{config.architecture}.{config.tag}" if config.tag else config.architecture
        return {"model": {"name": name}, "data": _normalisation(pretrained_colours(name))}
    return {}


def card_of(source: str) -> ModelCard | None:
    """None unless `source` is a run's model.safetensors, one of its checkpoints, or exported weights."""
    try:
        metadata = read_tensors(Path(source))[1]
        return ModelCard.from_json(metadata.get("card") or metadata)
    except (InputError, KeyError):  # A checkpoint of an earlier release has no card.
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
    origin = Origin(model.revision, embeds=model.zero_shot, salient=model.salient)
    if (run := _begun(recipe)) is None:
        return origin
    kept = run.record().get("model", {})
    is_legacy = model.name.startswith(HUB) and not kept.get(OWN_POOLING)
    return replace(origin, revision=kept.get("revision") or model.revision, legacy_pooling=is_legacy)


def normalisation_warnings(recipe: Recipe, source: str | None = None) -> list[str]:
    """`source` is a file whose weights are being imported."""
    try:
        stated = stated_by(source).get("data") if source else _normalisation(_starting_colours(recipe))
    except UnusableProcessor as error:
        return [error.fault]
    data = recipe.data
    if not stated or np.allclose((stated["mean"], stated["std"]), (data.mean, data.std), atol=2e-3):
        return []
    subject = source or ("model.init" if recipe.model.init else recipe.model.name)
    return [
        f"{subject} was trained with data.mean={list(stated['mean'])} data.std={list(stated['std'])}, but "
        f"this run has {list(data.mean)} and {list(data.std)}. "
        "Unless you mean that, set both, in a new output."
    ]


def size_warnings(recipe: Recipe, shape: Shape) -> list[str]:
    """Of a zero-shot model, which nothing adapts to another size."""
    if shape == (side := _own_side(recipe), side):
        return []
    return [
        f"{recipe.model.name} was trained at {side}x{side}, but this run gives it {shape[1]}x{shape[0]}. "
        "Unless you mean that, set data.resize=null data.augment.crop=null, in a new output."
    ]


def _with_starting_options(recipe: Recipe, source: str | None) -> Recipe:
    """An option may change what a network computes and not its shapes, so none of its weights' is dropped."""
    model, run = recipe.model, starting_run(recipe)
    if not (weights := source or (run and str(run.model_file))):
        return recipe
    if (card := card_of(weights)) and (card.factory or card.name) == (model.factory or model.name):
        options = card.options | model.options
    elif run and (begun := _begun(recipe)):  # The starting run may have been deleted since.
        options = begun.recipe().model.options | model.options
    else:
        return recipe
    return recipe.model_copy(update={"model": model.model_copy(update={"options": options})})


def _own_side(recipe: Recipe) -> int:
    return input_side(recipe.model.name, starting_origin(recipe).revision)


def _is_pretrained(recipe: Recipe) -> bool:
    return recipe.model.pretrained or recipe.model.zero_shot


def _as_t2fnorm(recipe: Recipe, tau: float) -> Recipe:
    """The file's tau is part of its network. The score takes it too, unless that was given another."""
    is_default = recipe.eval.t2fnorm_tau == T2FNorm().tau
    scoring = recipe.eval.model_copy(update={"t2fnorm_tau": tau} if is_default else {})
    return recipe.model_copy(update={"method": T2FNorm(tau=tau), "eval": scoring})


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
    if _is_pretrained(recipe):
        return pretrained_colours(recipe.model.name, starting_origin(recipe).revision)
    return None


def _starting_filter(recipe: Recipe, source: str | None) -> Filter:
    """The one with which the first weights were trained, where they say."""
    run, name = starting_run(recipe), recipe.model.name
    if weights := source or (run and str(run.model_file)):
        if card := card_of(weights):
            return card.preprocessing.interpolation
        if run or Path(weights).exists():
            return "bilinear"
    elif not _is_pretrained(recipe):
        return "bilinear"
    if name.startswith(HUB):
        return _processor_filter(name, starting_origin(recipe).revision)
    config = pretrained_config(name)
    return "bicubic" if config and config.interpolation == "bicubic" else "bilinear"


def _processor_filter(name: str, revision: str | None) -> Filter:
    with using_transformers(name):
        file = hub_file(name.removeprefix(HUB), "preprocessor_config.json", revision)
    try:
        is_bicubic = file and json.loads(file.read_text())["resample"] == Image.Resampling.BICUBIC
    except (ValueError, KeyError, TypeError):  # Reading its colours says what is wrong with it.
        return "bilinear"
    return "bicubic" if is_bicubic else "bilinear"


def _colours_of(card: ModelCard) -> Colours:
    return Colours(card.preprocessing.mean, card.preprocessing.std)


def _normalisation(colours: Colours | None) -> Tree:
    return {"mean": colours.mean, "std": colours.std} if colours else {}


def _with_defaults(recipe: Recipe, group: str, values: Tree) -> Recipe:
    return recipe.model_copy(update={group: _filled(getattr(recipe, group), values)})


def _filled(settings: Settings, values: Tree) -> Settings:
    unset = {key: value for key, value in values.items() if key not in settings.model_fields_set}
    return settings.model_copy(update=unset)
