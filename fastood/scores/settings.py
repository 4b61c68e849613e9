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
    """The scores to report. `NAME+cos` adds `cos` to any other."""
    mirror: bool = False
    """Judge each image by the mean of its own features and its mirror image's. This doubles the work, also in
    `predict`, and suits classes that a mirror does not change."""
    every: NonNegativeInt | None = None
    """The epochs between measurements on `data.val_ood`, or 0 for none. By default there are as many as fit
    in 5% of the run's time, and one after the last epoch."""
    tune: bool = False
    """Choose each score's settings from its grid, by the AUROC on `data.val_ood`."""
    grid: Annotated[dict[str, Annotated[tuple[Any, ...], OneOrMany]], BeforeValidator(without_nulls)] = {}
    """Other values to try for a score's key, at most 100, as in `{knn_k: [1, 10, 50]}`."""
    whole_bank: bool = False
    """Keep every training image's features for `knn` and `vim`, and not at most 50,000. They stay in the
    run's `features/`, and need not fit in memory."""
    aupr: Literal["average_precision", "trapezoid"] = "average_precision"
    """How the area under the precision-recall curve is taken. OpenOOD has `trapezoid`."""
    balance_true_ood: bool = False
    """Cut each set of `data.ood` to the smallest one's size, by the seed, before they are pooled."""
    batch_size: Annotated[PositiveInt | None, Mark.INCIDENTAL | Mark.RESUMABLE] = None
    """By default it follows from the image size, the classes and a GPU's free memory."""

    @field_validator("scores")
    @classmethod
    def _drop_repeats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one score, such as msp.")
        return tuple(dict.fromkeys(names))

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...
