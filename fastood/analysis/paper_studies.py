"""The papers' studies and claims, from the YAML files in papers/, and which runs belong to a study."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import yaml

from fastood.analysis.published import PAPERS, Line, Published, published_figures
from fastood.beton.reader import Beton
from fastood.recipe.keys import differences, dotted, marks_of
from fastood.recipe.reading import shipped_recipes
from fastood.recipe.schema import Recipe
from fastood.runs.metrics import Pair
from fastood.system.errors import InputError
from fastood.system.settings import Mark, Settings

NO_DEPARTURE = Mark.RESUMABLE | Mark.FILE | Mark.UNGROUPED | Mark.INCIDENTAL | Mark.VERDICT
# Ends the name of a method that a study has twice: with its defaults, and with each view in its own pass.
PAPERS_WAY = " (paper's way)"


class Side(Settings):
    method: str
    score: str = ""


class Claim(Settings):
    """That a figure of one side is higher, or lower, than that of the other."""

    text: str
    metric: Literal["auroc", "separability", "accuracy"] = "auroc"
    of: Side
    against: Side
    expect: Literal["higher", "lower"] = "higher"
    sets: tuple[str, ...] = ()  # By default, every column.
    only: str | None = None  # The study that it is made of, if not of all.


class Paper(Settings):
    file: str
    name: str
    columns: dict[str, Pair] = {}  # Of its tables. Without them: each novel set, and their mean.
    notes: tuple[str, ...] = ()
    claims: tuple[Claim, ...]


class PaperStudy(Settings):
    name: str  # Also the folder of its shipped recipes.
    paper: Paper
    title: str
    splits: tuple[str, ...] = ()  # A subfolder of recipes for each split of the classes.
    methods: dict[str, str]  # The recipe in each folder, by method.name, perhaps with `PAPERS_WAY`.
    seeds: int = 5
    side: int
    images: dict[str, int | None]  # By the file's key, with None where the count is not known.
    apart: tuple[str, ...] = ()  # The sets that the paper leaves out of its means.
    unused: tuple[str, ...] = ()  # The sets of the recipes that `fastood reproduce` does without.
    notes: tuple[str, ...] = ()
    own_claims: tuple[Claim, ...] = ()  # Beside the paper's.
    stands_in_for: str | None = None  # Of a cheaper study of our own: the paper's that it is set beside.
    caveat: str | None = None  # How it differs from that one.

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def original(self) -> "PaperStudy":
        """The study that the published figures are of."""
        return STUDIES[self.stands_in_for] if self.stands_in_for else self

    @property
    def other_data(self) -> str | None:
        """The data set of the published figures, if it is not this study's."""
        return self.original.title if self.original.title != self.title else None

    @property
    def by_level(self) -> bool:
        """Whether its paper tests on held-out classes, rather than on other sets."""
        return bool(self.paper.columns)

    @property
    def figures(self) -> Mapping[Line, Mapping[str, Published]]:
        return published_figures(self.paper.file, self.original.name)

    @property
    def claims(self) -> list[Claim]:
        """A claim of a method that is there in two ways is made of each."""
        found = []
        for claim in self.paper.claims:
            if claim.only in (None, self.original.name):
                found.append(claim)
                sides = {"of": self._papers_way(claim.of), "against": self._papers_way(claim.against)}
                if tuple(sides.values()) != (claim.of, claim.against):
                    found.append(claim.model_copy(update={**sides, "text": claim.text + PAPERS_WAY}))
        return [*found, *self.own_claims]

    def _papers_way(self, side: Side) -> Side:
        name = side.method + PAPERS_WAY
        return Side(method=name, score=side.score) if name in self.methods else side

    def method_of(self, settings: Mapping[str, Any]) -> str:
        """The key in `methods` of a run with these dotted settings."""
        name = settings["method.name"]
        is_papers_way = settings.get("method.passes") == "each" and name + PAPERS_WAY in self.methods
        return name + PAPERS_WAY if is_papers_way else name

    @property
    def folders(self) -> list[str]:
        return [f"{self.name}/{split}" for split in self.splits] or [self.name]

    @property
    def recipes(self) -> list[str]:
        return [f"{folder}/{name}" for folder in self.folders for name in self.methods.values()]

    def has(self, recipe: Recipe) -> bool:
        """Whether the study has this method. Of MixOE it has only one mix."""
        settings = dotted(recipe)
        if (name := self.method_of(settings)) not in self.methods:
            return False
        is_mixoe = recipe.method.name == "mixoe"
        return not is_mixoe or settings["method.mix"] == dotted(self.shipped(method=name))["method.mix"]

    def averaged(self, sets: Sequence[str]) -> list[str]:
        """Those of the novel sets that the paper has in its means."""
        return [name for name in sets if name not in self.apart] or list(sets)

    def split_of(self, recipe: Recipe) -> str | None:
        """The folder whose recipes hold out the same classes."""
        same = (each for each in self.folders if _held_out(self.shipped(each)) == _held_out(recipe))
        return next(same, None)

    def shipped(self, folder: str | None = None, method: str = "erm") -> Recipe:
        return _shipped(f"{folder or self.folders[0]}/{self.methods[method]}")

    def changed_keys(self, settings: Mapping[str, Any], split: str | None) -> dict[str, tuple[Any, Any]]:
        """Of a run's `deciding_settings`, each value that is not the shipped recipe's, with that one."""
        shipped = deciding_settings(self.shipped(split, self.method_of(settings)))
        return {key: (ours, shipped.get(key)) for key, ours in settings.items() if ours != shipped.get(key)}


def _read_studies() -> Iterator[PaperStudy]:
    for file in sorted(PAPERS.glob("*.yaml")):
        content = yaml.safe_load(file.read_bytes())
        studies = content.pop("studies")
        paper = Paper(file=file.stem, **content)
        yield from (PaperStudy(name=name, paper=paper, **keys) for name, keys in studies.items())


STUDIES = {each.name: each for each in _read_studies()}


def deciding_settings(recipe: Recipe) -> dict[str, Any]:
    """Those that may change a figure, by dotted key."""
    return {key: value for key, value in dotted(recipe).items() if not marks_of(Recipe, key) & NO_DEPARTURE}


def study_with(recipe: Recipe) -> PaperStudy | None:
    """By the held-out classes, or else by the names of the test files. Among several, the nearest."""
    if recipe.data.holdout:
        found = [each for each in STUDIES.values() if each.by_level and each.split_of(recipe)]
    elif recipe.data.test and recipe.data.ood:
        files = _test_files(recipe)
        by_set = (each for each in STUDIES.values() if not each.by_level)
        found = [each for each in by_set if files <= _test_files(each.original.shipped())]
    else:
        found = []

    def distance(study: PaperStudy) -> tuple[bool, int]:
        shipped = study.shipped()
        return shipped.model.name != recipe.model.name, len(differences(recipe.optim, shipped.optim))

    return min(found, key=distance, default=None)


def departure_warning(study: PaperStudy, recipes: Sequence[Recipe]) -> str | None:
    """How these runs differ from the study's setting, as the shipped recipes have it."""
    found = []
    for recipe in recipes:
        changes = study.changed_keys(deciding_settings(recipe), study.split_of(recipe))
        found += [f"{key} is {ours}, not {theirs}" for key, (ours, theirs) in changes.items()]
    if (seeds := len({recipe.seed for recipe in recipes})) < study.seeds:
        found.append(f"the number of seeds is {seeds}, not {study.seeds}")
    found += other_images(study, recipes[0])
    setting = f"the setting of {study.name}" if study.stands_in_for else "the paper's setting"
    return f"This is not {setting}: {'; '.join(dict.fromkeys(found))}." if found else None


def other_images(study: PaperStudy, recipe: Recipe) -> Iterator[str]:
    """A clause for each file whose images are not the study's, by their number or size."""
    data, size = recipe.data, f"{study.side}x{study.side}"
    files = {"data.train": data.train, "data.test": data.test}
    files |= {f"data.ood.{name}": path for name, path in data.ood.items()}
    for key, count in study.images.items():
        if path := files.get(key):
            with suppress(InputError, OSError):  # A report is also made where the files are not.
                beton = Beton(path)
                if (len(beton), beton.shape) != (count or len(beton), (study.side, study.side)):
                    wanted = f"{count:,} of {size}" if count else f"of {size}"
                    yield f"{key} has {len(beton):,} images of {beton.describe_sizes()}, not {wanted}"


@cache
def _shipped(name: str) -> Recipe:
    return Recipe.from_yaml(shipped_recipes()[name])


def _held_out(recipe: Recipe) -> dict[str, set[str]]:
    return {level: set(names) for level, names in recipe.data.holdout.items()}


def _test_files(recipe: Recipe) -> set[tuple[str, ...]]:
    files = {"": recipe.data.test, **recipe.data.ood}
    return {(name, *path.parts[-2:]) for name, path in files.items() if path}
