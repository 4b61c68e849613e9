"""The two papers' studies: their recipes, which runs belong to one, and how those depart from it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from fastood.beton.reader import Beton
from fastood.recipe.keys import differences, dotted, marks_of
from fastood.recipe.reading import shipped_recipes
from fastood.recipe.schema import Recipe
from fastood.studies import intra_class_figures
from fastood.system.errors import InputError
from fastood.system.settings import Mark

SEEDS = 5
NO_DEPARTURE = Mark.RESUMABLE | Mark.FILE | Mark.UNGROUPED | Mark.INCIDENTAL | Mark.VERDICT


@dataclass(frozen=True, eq=False)
class PaperStudy:
    name: str
    title: str
    folders: tuple[str, ...]  # Of shipped recipes, one for each split of the classes.
    methods: Mapping[str, str]  # The recipe in each folder, by method.name.
    side: int
    images: Mapping[str, int | None]  # By the file's key, with None where the count is not known.
    apart: tuple[str, ...] = ()  # The sets that the paper leaves out of its means.
    unused: tuple[str, ...] = ()  # The sets of the recipes that `fastood reproduce` does without.

    @property
    def recipes(self) -> list[str]:
        return [f"{folder}/{name}" for folder in self.folders for name in self.methods.values()]

    @property
    def intra_class(self) -> bool:
        """Or else it is of the TernaryMixOE paper."""
        return self.name in intra_class_figures.ACCURACY

    def has(self, recipe: Recipe) -> bool:
        """Whether the paper has figures for this method. Of MixOE it has only the cut."""
        name = recipe.method.name
        return name in self.methods and (name != "mixoe" or dotted(recipe.method)["mix"] == "cut")

    def split_of(self, recipe: Recipe) -> str | None:
        """The folder whose recipes hold out the same classes."""
        same = (each for each in self.folders if _held_out(self.shipped(each)) == _held_out(recipe))
        return next(same, None)

    def shipped(self, folder: str, method: str = "erm") -> Recipe:
        return _shipped(f"{folder}/{self.methods[method]}")


def _intra_class(
    name: str, title: str, train: int, test: int, apart: str = "cifar10", unused: Sequence[str] = ("cifar10",)
) -> PaperStudy:
    images = {"data.train": train, "data.test": test}
    images |= {"data.ood.cifar100": 10_000, "data.ood.tinyimagenet": 10_000}
    methods = {method: method for method in intra_class_figures.METHODS}
    return PaperStudy(name, title, (name,), methods, 32, images, (apart,), tuple(unused))


def _ternary(
    name: str, title: str, folders: Sequence[str], train: int | None, test: int | None
) -> PaperStudy:
    methods = {"erm": "baseline", "oe": "oe", "energy": "energy", "mixoe": "mixoe_cut"}
    methods |= {"ternary_mixoe": "ternary_mixoe"}
    return PaperStudy(name, title, tuple(folders), methods, 512, {"data.train": train, "data.test": test})


STUDIES = {
    each.name: each
    for each in (
        # As the study to try first, it does without the large downloads.
        _intra_class(
            "cifar10", "CIFAR-10", 50_000, 10_000, "cifar100", ("svhn", "places365", "textures", "lsun")
        ),
        _intra_class("cifar100", "CIFAR-100", 50_000, 10_000),
        _intra_class("svhn", "SVHN", 73_257, 26_032),
        _intra_class("tinyimagenet", "TinyImageNet", 100_000, 10_000),
        _ternary("aircraft", "FGVC-Aircraft", [f"aircraft/split{at}" for at in range(1, 5)], 6_667, 3_333),
        _ternary("ships", "ShipRSImageNet", ["ships"], None, None),
    )
}


def study_with(recipe: Recipe) -> PaperStudy | None:
    """TernaryMixOE's go by their held-out classes, and the others by the names of their test files."""
    if recipe.data.holdout:
        return next(
            (each for each in STUDIES.values() if not each.intra_class and each.split_of(recipe)), None
        )
    study = STUDIES.get(recipe.data.test.parent.name) if recipe.data.test else None
    if study and study.intra_class and recipe.data.ood:
        return study if _test_files(recipe) <= _test_files(study.shipped(study.name)) else None
    return None


def departure_warning(study: PaperStudy, recipes: Sequence[Recipe]) -> str | None:
    """How these runs differ from the paper's setting, as the shipped recipes have it."""
    found = []
    for recipe in recipes:
        shipped = study.shipped(study.split_of(recipe) or study.folders[0], recipe.method.name)
        for key, (ours, theirs) in differences(recipe, shipped).items():
            if not marks_of(Recipe, key) & NO_DEPARTURE:
                found.append(f"{key} is {ours}, not {theirs}")
    if (seeds := len({recipe.seed for recipe in recipes})) != SEEDS:
        found.append(f"the number of seeds is {seeds}, not {SEEDS}")
    found += _other_images(study, recipes[0])
    return f"This is not the paper's setting: {'; '.join(dict.fromkeys(found))}." if found else None


def _other_images(study: PaperStudy, recipe: Recipe) -> Iterator[str]:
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
