"""The keys that the registered scores declare, checked and given their defaults."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import create_model

from fastood.scores.registry import PLUS_COS, SCORES, is_registered, parts_of, score_names
from fastood.scores.settings import EvalSettings
from fastood.system.errors import suggestion
from fastood.system.settings import Settings, as_recorded, without_nulls

MAX_GRID_VALUES = 100


def declared_keys() -> dict[str, tuple[Any, Any]]:
    return {key: declared for name in SCORES for key, declared in SCORES[name].settings.items()}


def check_score_name(name: str, absent: Collection[str] = ()) -> str:
    if not is_registered(name) and name.removesuffix(PLUS_COS) not in set(absent) - SCORES.keys():
        raise ValueError(
            f"there is no score {name!r}. {suggestion(name, score_names())} "
            "For one of your own, list its module under plugins."
        )
    return name


def eval_settings(
    values: Mapping[str, Any], also_used: Iterable[str] = (), absent: Collection[str] = ()
) -> EvalSettings:
    """`absent` are the keys of a finished run, which may belong to scores whose code is not loaded.

    A plug-in's keys appear only where its score is used, so what else a process has imported changes no run.
    """
    values, declared = without_nulls(dict(values)), declared_keys()
    common = EvalSettings.model_validate({k: v for k, v in values.items() if k in EvalSettings.model_fields})
    own = {key: value for key, value in values.items() if key not in EvalSettings.model_fields}
    unchecked = {key: as_recorded(own.pop(key)) for key in list(own) if key in absent and key not in declared}
    scores = [*(each for each in SCORES.values() if each.built_in)]
    scores += parts_of([*common.scores, *also_used]).values()
    wanted = {key for score in scores for key in score.settings} | own.keys()
    fields: dict[str, Any] = {key: each for key, each in declared.items() if key in wanted}
    checked = create_model("ScoreKeys", __base__=Settings, **fields).model_validate(own)
    grid = {key: _grid_values(key, each, declared, absent) for key, each in common.grid.items()}
    return common.model_copy(update=dict(checked) | unchecked | {"grid": grid})


def _grid_values(
    key: str, values: tuple[Any, ...], declared: Mapping[str, tuple[Any, Any]], absent: Collection[str]
) -> tuple[Any, ...]:
    if key not in declared:
        if key in absent:
            return tuple(map(as_recorded, values))
        raise ValueError(f"eval.grid.{key}: no score has that key. {suggestion(key, declared)}")
    if not 0 < len(values) <= MAX_GRID_VALUES:
        raise ValueError(f"eval.grid.{key} should list 1 to {MAX_GRID_VALUES} values.")
    fields: dict[str, Any] = {key: declared[key]}
    one_key = create_model("GridKey", __base__=Settings, **fields)
    return tuple(getattr(one_key.model_validate({key: value}), key) for value in values)
