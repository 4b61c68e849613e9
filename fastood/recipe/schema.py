"""A recipe: each component's keys, gathered, and the rules between them."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    AfterValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fastood.data.settings import DataSettings
from fastood.data.views import View, needs_outliers
from fastood.methods.base import Method
from fastood.methods.mixup import Erm
from fastood.methods.norms import LogitNorm
from fastood.methods.outliers import measured_keys
from fastood.methods.registry import METHODS, AbsentMethod
from fastood.metrics.settings import DetectorSettings
from fastood.models.settings import ModelSettings
from fastood.recipe.keys import make_movable
from fastood.recipe.messages import explain
from fastood.recipe.reading import Tree, apply_overrides, read_recipe
from fastood.recipe.training import CheckpointSettings, OptimSettings, RuntimeSettings
from fastood.scores.keys import check_score_name, eval_settings
from fastood.scores.registry import AUTO
from fastood.scores.settings import EvalSettings
from fastood.system.errors import InputError, suggestion
from fastood.system.settings import AbsolutePath, Mark, Names, Settings, absolute, as_recorded, without_nulls
from fastood.system.user_code import import_plugin


def _place_files(plugins: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(absolute(Path(name))) if name.endswith(".py") else name for name in plugins)


Plugins = Annotated[Names, AfterValidator(_place_files)]


class Recipe(Settings):
    """The frozen, checked settings of a run. Its paths are absolute.

    Each group of keys is an attribute, as in `recipe.optim.epochs`.

    Raises:
        InputError: A key is unknown, or its value is wrong.

    Example:
        >>> recipe = fastood.Recipe(output="runs/a", data={"train": "train.beton", "test": "test.beton"})
    """

    plugins: Annotated[Plugins, Mark.RESUMABLE | Mark.REEVALUABLE | Mark.UNGROUPED] = ()
    """Modules or `.py` files that register your own methods and scores."""
    output: Annotated[AbsolutePath, Mark.RESUMABLE | Mark.UNGROUPED]
    """The run's folder."""
    seed: Annotated[int, Mark.UNGROUPED] = Field(default=0, ge=0, lt=2**32)
    """The seed of the split, the batches, the first weights and dropout."""
    data: DataSettings
    model: ModelSettings = ModelSettings()
    method: SerializeAsAny[Method] = Erm()
    optim: OptimSettings = OptimSettings()
    detector: Annotated[DetectorSettings, Mark.REEVALUABLE | Mark.VERDICT] = DetectorSettings()
    eval: Annotated[EvalSettings, Mark.REEVALUABLE] = Field(default=EvalSettings(), validate_default=True)
    checkpoint: Annotated[CheckpointSettings, Mark.RESUMABLE | Mark.INCIDENTAL] = CheckpointSettings()
    runtime: Annotated[RuntimeSettings, Mark.RESUMABLE] = RuntimeSettings()

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InputError(explain(error, type(self))) from None

    # Otherwise pydantic would pass `model_validate` through it, and drop that call's context.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def from_yaml(cls, path: str | Path, overrides: Iterable[str] = ()) -> Self:
        """Read a recipe.

        Args:
            path: A YAML file, or the name of a shipped recipe.
            overrides: Each is a dotted key, `=` and a YAML value.

        Returns:
            The recipe, with every key checked. A wrong one raises `InputError`.

        Example:
            >>> recipe = fastood.Recipe.from_yaml("cifar10/erm", ["optim.epochs=10"])
        """
        return cls._checked(apply_overrides(make_movable(read_recipe(path), cls), overrides))

    def to_yaml(self) -> str:
        """Write out every setting.

        Returns:
            YAML text, from which `from_yaml` gives the same recipe.

        Example:
            >>> print(recipe.to_yaml())
        """
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)

    @classmethod
    def _checked(cls, tree: Tree, absent: Collection[str] | None = None) -> Self:
        """With `absent`, no plug-in is imported, and those methods, scores and keys need no code."""
        try:
            return cls.model_validate(tree, context=absent)
        except ValidationError as error:
            raise InputError(explain(error, cls)) from None

    @model_validator(mode="before")
    @classmethod
    def _import_plugins(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and info.context is None:
            import_plugins(values)
        return values

    @field_validator("method", mode="before")
    @classmethod
    def _choose_method(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict):
            return values
        values = without_nulls(values)
        name = str(values.get("name", "erm"))
        if name not in METHODS and name in (info.context or ()):
            return AbsentMethod(**{key: as_recorded(value) for key, value in values.items()} | {"name": name})
        if name not in METHODS:
            raise ValueError(
                f"method.name: there is no method {name!r}. {suggestion(name, METHODS)} "
                "For one of your own, list its module under plugins."
            )
        keys = METHODS[name].model_fields
        if unknown := [key for key in values if key not in keys]:
            key = unknown[0]
            if any(key in method.model_fields for method in METHODS.values()):
                raise ValueError(f"method.{key} does not apply to {name}. Remove it, or change method.name.")
            raise ValueError(f"method.{key} is not a key of {name}. {suggestion(key, keys)}")
        return METHODS[name].model_validate(values)

    @field_validator("detector")
    @classmethod
    def _complete_detector(cls, detector: DetectorSettings, info: ValidationInfo) -> DetectorSettings:
        _check_scores("detector.score", {detector.score} - {AUTO}, info)
        _check_scores("detector.domain_score", {detector.domain_score} - {detector.score}, info)
        if detector.calibration is None or "data" not in info.data:
            return detector
        calibration = absolute(detector.calibration, info.data["data"].root)
        return detector.model_copy(update={"calibration": calibration})

    @field_validator("eval", mode="before")
    @classmethod
    def _complete_eval(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict | EvalSettings):
            return values
        gates = info.data["detector"].named_scores() if "detector" in info.data else []
        if isinstance(values, EvalSettings):
            values = {key: getattr(values, key) for key in values.model_fields_set}
        settings = eval_settings(values, gates, info.context or ())
        _check_scores("eval.scores", settings.scores, info)
        return settings

    @model_validator(mode="after")
    def _check_parts_agree(self, info: ValidationInfo) -> Self:
        views, name = self.method.views(), self.method.name
        sound = isinstance(views, dict) and views and all(isinstance(view, View) for view in views)
        if not sound and not isinstance(self.method, AbsentMethod):
            raise ValueError(
                f"The views() of {name} must map views to weights, as in {{View('clean'): 1.0}}."
            )
        if info.context is not None:  # The network is trained already, perhaps by other code.
            return self
        if self.data.test and self.data.test_fraction:
            raise ValueError("data.test_fraction takes the place of data.test. Set one of them to null.")
        if self.data.outliers is None and needs_outliers(views):
            raise ValueError(
                f"The method {name} trains on outliers. Set data.outliers to a beton of "
                "images that are in none of your classes."
            )
        if (measured := measured_keys(self.method)) and self.model.init is None:
            raise ValueError(
                f"method.{measured[0]} is `auto`, which is measured on a trained model. Set model.init to a "
                "run, or give a number."
            )
        if self.model.factory and self.model.pretrained:
            raise ValueError(
                "model.pretrained does not apply to model.factory. Load the weights in the factory."
            )
        if self.model.zero_head and isinstance(self.method, LogitNorm) and self.model.init is None:
            raise ValueError(
                "logitnorm divides by the logits' length, which model.zero_head makes 0. Unset it."
            )
        if self.model.init == self.output:
            raise ValueError("model.init is this run's own output. Choose another output.")
        return self


def used_scores(recipe: Recipe) -> list[str]:
    return [*recipe.eval.scores, *recipe.detector.named_scores()]


def import_plugins(tree: Tree) -> None:
    try:
        plugins = TypeAdapter(Plugins).validate_python(without_nulls(tree).get("plugins", ()))
    except ValidationError:
        return  # The recipe's own check words it.
    for name in plugins:
        import_plugin(name)


def imported_recipe(path: str | Path, overrides: Iterable[str]) -> Recipe:
    return recipe_from_tree(apply_overrides(make_movable(read_recipe(path), Recipe), overrides))


def recipe_from_tree(tree: Tree) -> Recipe:
    """For imported weights: its method says how they were trained, and needs nothing."""
    import_plugins(tree)
    return Recipe._checked(tree, absent=())


def training_recipe(tree: Tree) -> Recipe:
    return Recipe._checked(tree)


def recorded_recipe(path: Path, overrides: Iterable[str], migrated: Callable[[Tree], Tree]) -> Recipe:
    """A run's recipe.yaml. It imports no plug-in: what the file itself names may be absent."""
    tree = make_movable(migrated(read_recipe(path)), Recipe)
    data, own = tree.get("data"), absolute(path.parent / "data")
    # Where `fastood build` keeps a run's betons, so that they move with it.
    if isinstance(data, dict) and data.get("root") == f"{tree.get('output')}/data" and own.is_dir():
        data["root"] = str(own)
    method, evaluation, detector = (
        group if isinstance(group := tree.get(key), dict) else {} for key in ("method", "eval", "detector")
    )
    scores = [*evaluation.get("scores", ()), detector.get("score"), detector.get("domain_score")]
    names = {method.get("name"), *evaluation, *(str(name).partition("+")[0] for name in scores)}
    return Recipe._checked(apply_overrides(tree, overrides), [str(name) for name in names])


def _check_scores(key: str, names: Iterable[str], info: ValidationInfo) -> None:
    for name in names:
        try:
            check_score_name(name, info.context or ())
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
