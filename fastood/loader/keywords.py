"""The keywords of a beton's loader, checked as the recipe keys that they stand for."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastood.recipe.schema import Recipe, training_recipe
from fastood.system.errors import InputError

RECIPE_SUFFIXES = (".yaml", ".yml")
DATA_KEYWORDS = ("resize", "interpolation", "mean", "std", "source", "augment", "outliers")
DATA_KEY = re.compile(rf"(?<![\w/.])data\.(?={'|'.join(DATA_KEYWORDS)})|^data\.train: |optim\.(?=epochs)")


def is_recipe(source: object) -> bool:
    """A beton may have any suffix, as FFCV's often do. A shipped recipe's name is no file."""
    if isinstance(source, Recipe):
        return True
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Loader takes a beton's path or a recipe, not a {type(source).__name__}. "
            "Make a beton with fastood.convert."
        )
    path = Path(source).expanduser()
    return path.suffix in RECIPE_SUFFIXES or not (path.suffix or path.exists())


def recipe_for(beton: Path, keywords: Mapping[str, Any]) -> Recipe:
    """Its output and its test set are never used, but every recipe names them."""
    # A mean is often an array or a tensor.
    keywords = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in keywords.items()}
    data = {key: keywords.get(key) for key in DATA_KEYWORDS}
    method, augment = keywords.get("method"), keywords.get("augment")
    if isinstance(augment, Mapping) and callable(augment.get("transform")):
        raise InputError("augment.transform takes a function's name, as 'my_module:blur' or '__main__:blur'.")
    return training_recipe(
        {
            "output": "unused",
            "seed": keywords.get("seed"),
            "data": {"train": beton, "test": beton, **data},
            "optim": {"epochs": keywords.get("epochs")},
            "method": {"name": method} if isinstance(method, str) else method,
        }
    )


@contextmanager
def naming_keywords() -> Iterator[None]:
    """A message then says `resize`, as the caller did, and not `data.resize`."""
    try:
        yield
    except InputError as error:
        message = DATA_KEY.sub("", str(error)).replace("a group of indented keys", "a dictionary")
        raise InputError(message) from None
