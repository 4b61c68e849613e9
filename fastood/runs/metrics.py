"""What metrics.json holds, with types. docs/metrics.md defines each figure."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from fastood.data.settings import RESERVED_SET_NAMES
from fastood.metrics.ood import ID, SEMANTIC_OOD, TRUE_OOD
from fastood.metrics.thresholds import Thresholds
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.system.errors import InputError

Pair = tuple[str, str]  # The known side and the novel side of a comparison.
SEMANTIC_VS_TRUE: Pair = SEMANTIC_OOD, TRUE_OOD


class Detection(BaseModel):
    """How well one score tells two sides apart."""

    score: str
    auroc: float
    aupr_in: float
    aupr_out: float
    fpr95: float
    fpr95_id_positive: float

    def figure(self, metric: str) -> float:
        return getattr(self, metric)


class Row(Detection):
    known: str
    novel: str
    n_known: int
    n_novel: int


class GroupMean(Detection):
    group: str


class Angles(BaseModel):
    """Of known and novel images to their class's weights, in radians."""

    mean_in: float
    std_in: float
    mean_out: float
    std_out: float

    @classmethod
    def averaged(cls, several: Sequence[Self]) -> Self:
        return cls(**{key: np.mean([getattr(each, key) for each in several]) for key in cls.model_fields})

    @property
    def separability(self) -> float | None:
        variance = self.std_in**2 + self.std_out**2
        return (self.mean_out - self.mean_in) ** 2 / variance if variance else None


class Tuned(BaseModel):
    settings: dict[str, Any]
    auroc: float | None = None


class ImageSet(BaseModel):
    count: int
    fingerprint: str


class ClassAcceptance(BaseModel):
    name: str
    images: int
    objects: int
    accepted: int
    right: int  # Accepted, and given this class.


class Acceptance(BaseModel):
    images: int
    objects: int | None = None
    low: float
    high: float
    classes: list[ClassAcceptance] = []
    from_test: bool = False  # Whether half of the test images set the thresholds.
    tested: int = 0
    tested_accepted: int = 0
    contradicted: bool = False  # The interval is then that of the test images.


class DoubtfulImage(BaseModel):
    file: str
    index: int
    name: str
    label: str
    prediction: str
    margin: float


class Catch(BaseModel):
    accept: float
    caught: float
    low: float | None = None  # Over the kinds that were tried.
    high: float | None = None


class Forecast(BaseModel):
    basis: str
    score: str
    aurocs: dict[str, float]
    shares: list[Catch]
    other_shares: list[Catch] = []

    def at(self, accept: float) -> Catch | None:
        """Interpolated. None outside the shares that were tried."""
        tried = sorted([*self.shares, *self.other_shares], key=lambda each: each.accept)
        accepts = [each.accept for each in tried]
        if not accepts[0] <= accept <= accepts[-1]:
            return None
        keys = tried[0].model_dump(exclude_none=True)
        return Catch(
            **{key: np.interp(accept, accepts, [getattr(each, key) for each in tried]) for key in keys}
        )


class DetectorMetadata(BaseModel):
    model_config = ConfigDict(extra="allow")  # The thresholds and findings, which `Thresholds` reads.

    score: str
    domain_score: str
    acceptance: Acceptance | None = None
    forecast: Forecast | None = None
    test_objects: int | None = None  # The known test images that are judged, if copies count once.
    other_known_images: bool = False  # Whether `calibrate --known` has set the thresholds.

    @property
    def gates(self) -> list[str]:
        """The scores that the verdicts come from."""
        return [self.score, self.domain_score]

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds.saved(self.model_dump())


class UsedEval(BaseModel):
    model_config = ConfigDict(extra="allow")

    scores: list[str]
    balance_true_ood: bool
    tune: bool = False


class UsedSettings(BaseModel):
    """`fastood eval` may have changed these since the recipe was written."""

    eval: UsedEval
    detector: dict[str, Any]


class Metrics(BaseModel):
    """An entry with a default is one that older runs lack."""

    accuracy: float
    classes: list[str] = []
    rows: list[Row]
    ood_groups: dict[str, list[str]] = {}
    means: list[GroupMean] = []
    tuned: dict[str, Tuned] = {}
    separability: dict[str, Angles]
    confusion: dict[str, dict[str, int]]
    detector: DetectorMetadata
    sets: dict[str, ImageSet]
    copies: dict[str, int] = {}
    settings: UsedSettings
    doubtful: list[DoubtfulImage] = []
    warnings: list[str] = []

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> Self:
        """From what `fit` and `evaluate` return."""
        return cls.model_validate(migrate.metrics(dict(content)))

    @classmethod
    def read(cls, run: Run) -> Self:
        run.require(run.metrics_file)
        try:
            return cls.of(run.metrics())
        except ValidationError:
            raise InputError(
                f"{run.metrics_file} is damaged. Write it again: fastood eval {run.folder}"
            ) from None

    @property
    def scores(self) -> list[str]:
        return self.settings.eval.scores

    @property
    def novel_sets(self) -> list[str]:
        return [name for name in self.sets if name != ID]

    @property
    def levels(self) -> list[str]:
        """Of held-out classes."""
        return [name for name in self.novel_sets if RESERVED_SET_NAMES.fullmatch(name)]

    @property
    def ood_sets(self) -> list[str]:
        """Those of data.ood."""
        return [name for name in self.novel_sets if not RESERVED_SET_NAMES.fullmatch(name)]

    @property
    def pairs(self) -> list[Pair]:
        return list(dict.fromkeys((row.known, row.novel) for row in self.rows))

    @cached_property
    def detections(self) -> dict[tuple[str, Pair], Detection]:
        """By score and pair. A group of data.ood_groups, whose name is never a set's, stands as one."""
        found: dict[tuple[str, Pair], Detection] = {(row.score, (ID, row.group)): row for row in self.means}
        return found | {(row.score, (row.known, row.novel)): row for row in self.rows}
