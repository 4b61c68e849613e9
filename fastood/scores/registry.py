"""The scores that a recipe can name, and what each declares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from fastood.scores.settings import EvalSettings
from fastood.system.errors import InputError, suggestion
from fastood.system.registry import check_name, is_built_in

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet

PLUS_COS = "+cos"
AUTO = "auto"  # As detector.score, it asks for one to be chosen.
DOMAIN_KNN = "domain_knn"
KERNEL_HEAD, KERNEL_DISTANCE = KERNEL_SCORES = "kernel_head", "kernel_distance"
# A score table has these columns beside those of the scores.
IDENTITY_COLUMNS = ("set", "file", "index", "name", "label", "prediction")

Need = Literal["moments", "bank", "perturbation", "nudge", "early", "image", "kernel", "state"]
# The activations that a forward pass gives only if a score needs them.
EXTRA_ACTIVATIONS = {"early": "early_features", "image": "image_statistics"}
Function = Callable[["Outputs"], "Tensor"]
Fit = Callable[["TrainingSet"], Mapping[str, "Tensor"]]
FitOn = Literal["training", "sample", "validation"]
Applies = Callable[["Outputs"], bool]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True)
class Score:
    function: Function
    settings: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # Each key's type and default.
    needs: frozenset[str] = frozenset()
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    fit: Fit | None = None
    fit_on: FitOn = "training"
    applies: Applies | None = None

    def __call__(self, outputs: Outputs) -> Tensor:
        try:
            return self.function(outputs)
        except KeyError:
            if not self.fit or outputs.fitted:
                raise
            raise InputError(
                "It reads outputs.fitted, which is empty. A score that calls one with a fit needs that fit "
                'too, as in fit=SCORES["nnguide"].fit, and the same fit_on.'
            ) from None

    @property
    def built_in(self) -> bool:
        return is_built_in(self.function)


SCORES: dict[str, Score] = {}


def register_score(
    name: str,
    *,
    settings: Mapping[str, Any] | None = None,
    needs: Need | Iterable[Need] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    fit: Fit | None = None,
    fit_on: FitOn = "training",
    applies: Applies | None = None,
) -> Callable[[F], F]:
    """A decorator that lets recipes name a function from some images' `Outputs` to one number an image.

    Higher must mean more familiar. `NAME+cos` comes with it. It is tried on made-up features before training,
    so a fault of shape or type is refused there.

    Args:
        name: What `eval.scores` calls it. A name that is taken is refused.
        settings: Its keys under `eval`, each with a default or with a pair of a type and a default. Begin
            them with the score's name, since all scores share `eval`.
        needs: Which optional parts of `Outputs` it reads: "moments", "bank", "perturbation", "nudge",
            "early", "image" or "state". "kernel" lets it call the kernel head's two scores.
        grid: For each setting, the values that `eval.tune` tries.
        fit: A function from a `TrainingSet` to a dictionary of tensors, which are saved with the run. It runs
            again in each evaluation, with the generators seeded.
        fit_on: Which images `fit` gets: all the "training" images, a "sample" of at most 2,048 of them, or
            the "validation" images.
        applies: A function of `Outputs` that returns false for a point of the grid that should be skipped.

    Returns:
        The decorator.

    Example:
        >>> @fastood.register_score("gap")
        ... def gap(outputs):
        ...     first, second = outputs.logits.topk(2).values.T
        ...     return first - second
    """
    if callable(name):
        raise InputError('register_score takes the name first, as in: @fastood.register_score("my_score")')
    keys = {key: _typed(name, key, value) for key, value in (settings or {}).items()}
    wanted = frozenset([needs] if isinstance(needs, str) else needs)
    if unknown := sorted(wanted - set(get_args(Need))):
        raise InputError(f"The score {name} needs {unknown[0]!r}. {suggestion(unknown[0], get_args(Need))}")
    if fit_on not in get_args(FitOn):
        raise InputError(f"The score {name} is fitted on {fit_on!r}. {suggestion(fit_on, get_args(FitOn))}")
    for key, values in (grid or {}).items():
        if key not in keys:
            raise InputError(f"The grid of the score {name} has {key!r}. Add that to its settings.")
        _check_value(name, key, list[keys[key][0]], values)  # type: ignore[valid-type, misc]

    def register(function: F) -> F:
        check_name("score", name, function, SCORES[name].function if name in SCORES else None)
        if name in (*IDENTITY_COLUMNS, AUTO):
            raise InputError(f"{name!r} is a column of scores.npz or a keyword. Give the score another name.")
        _check_keys_are_free(name, keys)
        SCORES[name] = Score(function, keys, wanted, dict(grid or {}), fit, fit_on, applies)
        return function

    return register


def score_names() -> list[str]:
    return [*SCORES, *(name + PLUS_COS for name in SCORES if name != "cos")]


def is_registered(name: str) -> bool:
    return name.removesuffix(PLUS_COS) in SCORES and name != "cos" + PLUS_COS


def parts_of(names: Iterable[str]) -> dict[str, Score]:
    """The registered scores that `names` are made of: `J+cos` is two."""
    return {part: SCORES[part] for name in names for part in name.split("+") if part in SCORES}


def needs_perturbation(names: Iterable[str]) -> bool:
    return any("perturbation" in score.needs for score in parts_of(names).values())


def needs_nudge(names: Iterable[str]) -> bool:
    return any("nudge" in score.needs for score in parts_of(names).values())


def needs_gradient(names: Iterable[str]) -> bool:
    return any(score.needs & {"perturbation", "nudge"} for score in parts_of(names).values())


def extra_activations(names: Iterable[str]) -> frozenset[str]:
    needs = {need for score in parts_of(names).values() for need in score.needs}
    return frozenset(activation for need, activation in EXTRA_ACTIVATIONS.items() if need in needs)


def needs_statistics(names: Iterable[str]) -> bool:
    return any(score.needs & {"moments", "bank"} for score in parts_of(names).values())


def needs_bank(names: Iterable[str]) -> bool:
    return any("bank" in score.needs for score in parts_of(names).values())


def needs_kernel_head(names: Iterable[str]) -> bool:
    return any("kernel" in score.needs for score in parts_of(names).values())


def needs_state(names: Iterable[str]) -> bool:
    return any("state" in score.needs for score in parts_of(names).values())


def needs_only_the_network(name: str) -> bool:
    """Whether an image's features give the score, with nothing learnt from other images."""
    return all(score.needs <= {"state"} and not score.fit for score in parts_of([name]).values())


def fitted_on(names: Iterable[str], images: FitOn) -> list[str]:
    return [name for name, score in parts_of(names).items() if score.fit and score.fit_on == images]


def needs_training_images(names: Iterable[str]) -> bool:
    names = list(names)
    return needs_statistics(names) or needs_kernel_head(names) or bool(fitted_on(names, "training"))


def _typed(name: str, key: str, value: Any) -> tuple[Any, Any]:
    is_pair = isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], int | float | str)
    if value is None or (isinstance(value, tuple) and not is_pair):
        raise InputError(f"The setting {key} of {name} needs a type. Give a pair, as in (int | None, None).")
    kind, default = value if isinstance(value, tuple) else (type(value), value)
    _check_value(name, key, kind, default)
    return kind, default


def _check_value(name: str, key: str, kind: Any, value: Any) -> None:
    try:
        TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(f"The score {name} gives {value!r} for {key}: {error.errors()[0]['msg']}.") from None


def _check_keys_are_free(name: str, keys: Mapping[str, tuple[Any, Any]]) -> None:
    """Scores share a key by declaring it alike."""
    for key, declared in keys.items():
        reserved = not key.isidentifier() or key.startswith("_") or key in dir(EvalSettings)
        owners = [other for other in SCORES if SCORES[other].settings.get(key, declared) != declared]
        if reserved or key in EvalSettings.model_fields or set(owners) - {name}:
            raise InputError(
                f"The score {name} cannot have the key eval.{key}, which is taken or is no plain name. "
                f"Try {name.replace('-', '_')}_{key.replace('-', '_')}."
            )
