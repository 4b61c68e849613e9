"""The recipe's `eval` keys."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt, field_validator

from fastood.system.settings import Mark, OneOrMany, Settings, without_nulls


def _one_name(name: str) -> str:
    name = name.replace(" ", "")
    if "," in name:
        raise ValueError(f"there is no score {name!r}. Write a list in brackets: [{name}]")
    return name


ScoreName = Annotated[str, AfterValidator(_one_name)]
# One forward pass serves these. ODIN would add a backward and another forward one.
DEFAULT_SCORES = "msp", "energy", "cos", "msp+cos", "energy+cos"


class EvalSettings(Settings):
    """The keys that scores declare are further attributes; `scores.keys` checks and fills those."""

    model_config = ConfigDict(extra="allow")

    scores: Annotated[tuple[ScoreName, ...], OneOrMany, Mark.UNGROUPED] = DEFAULT_SCORES
    mirror: bool = False
    every: NonNegativeInt | None = None
    tune: bool = False
    grid: Annotated[dict[str, Annotated[tuple[Any, ...], OneOrMany]], BeforeValidator(without_nulls)] = {}
    whole_bank: bool = False
    aupr: Literal["average_precision", "trapezoid"] = "average_precision"
    balance_true_ood: bool = False
    batch_size: Annotated[PositiveInt | None, Mark.INCIDENTAL | Mark.RESUMABLE] = None

    @field_validator("scores")
    @classmethod
    def _drop_repeats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one score, such as msp.")
        return tuple(dict.fromkeys(names))

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...
