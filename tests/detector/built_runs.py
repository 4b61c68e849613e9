"""What a built run did with its images."""

from pathlib import Path

from fastood.data.splits import Splits
from fastood.runs.folder import Run


def sides(run):
    recipe = Run(Path(run)).recipe()
    splits = Splits(recipe.data, recipe.seed)
    subsets = {"train": splits.train, "val": splits.validation, "test": splits.test_sets["id"][0]}
    return {name: side for side, subset in subsets.items() for name in subset.source_names}
