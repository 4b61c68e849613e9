"""The base of every group of recipe keys. A group lives beside the code that uses it."""

import json
import os
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fastood.system.errors import InputError

# Recipes are read as text, so that names stay as typed. These are YAML's spellings of "nothing".
NULLS = (None, "", "~", "null", "Null", "NULL")


class Mark(Flag):
    """What a key is, stated as `Annotated[type, Mark.X]`. A group's marks hold for all its keys."""

    RESUMABLE = auto()  # Says where or how a run is carried out, so a stopped run may change it.
    REEVALUABLE = auto()  # `fastood eval` may change it.
    FILE = auto()  # Names a beton, which counts by its content wherever it lies.
    UNGROUPED = auto()  # Runs of one group in a study may differ in it.
    INCIDENTAL = auto()  # Should not change a result, so it parts only runs of one seed.
    VERDICT = auto()  # Changes the verdicts and no metric.


def without_nulls(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: value for key, value in values.items() if value not in NULLS}
    return values


def as_list(value: Any) -> list[Any]:
    """The members of a key that takes nothing, one value or several."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def as_recorded(value: Any) -> Any:
    """A value of a run's recipe whose type only a plug-in knows: a number if it reads as one."""
    if isinstance(value, list):
        return [as_recorded(each) for each in value]
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


def absolute(path: Path, start: Path = Path()) -> Path:
    whole = os.path.abspath(start / os.path.expanduser(path))  # noqa: PTH100, PTH111 (links are kept)
    if whole != whole.encode(errors="replace").decode():  # A recipe, and TensorBoard, could not hold it.
        raise InputError(f"The path {whole!r} is not UTF-8. Rename that folder, or work in another.")
    return Path(whole)


AbsolutePath = Annotated[Path, AfterValidator(absolute)]
Share = Annotated[float, Field(ge=0, lt=1)]
Unit = Annotated[float, Field(ge=0, le=1)]
PositiveUnit = Annotated[float, Field(gt=0, le=1)]
# Lets a person write `class: bus` for `class: [bus]`.
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
Names = Annotated[tuple[str, ...], OneOrMany]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, values: Any) -> Any:
        return without_nulls(values)
