"""Image classifiers that know when an image is none of their classes.

The names in ``__all__`` are the public Python interface. Every submodule is internal.
"""

from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastood.converters.api import convert
    from fastood.data.views import View
    from fastood.detector.building.build import build
    from fastood.detector.detector import Detector
    from fastood.evaluation.evaluate import evaluate
    from fastood.loader.loader import Loader
    from fastood.methods.base import Method, MixingMethod
    from fastood.methods.registry import register_method
    from fastood.recipe import Recipe
    from fastood.scores.registry import register_score
    from fastood.system.errors import InputError
    from fastood.training.fit import fit

# The minor number is at least that of the run format which this release writes.
__version__ = "0.5.0"
__all__ = [
    "Detector",
    "InputError",
    "Loader",
    "Method",
    "MixingMethod",
    "Recipe",
    "View",
    "build",
    "convert",
    "evaluate",
    "fit",
    "register_method",
    "register_score",
]

# Imported on first use: torch takes seconds, and most commands never need it.
_MODULES = {
    "Detector": "fastood.detector.detector",
    "InputError": "fastood.system.errors",
    "Loader": "fastood.loader.loader",
    "Method": "fastood.methods.base",
    "MixingMethod": "fastood.methods.base",
    "Recipe": "fastood.recipe",
    "View": "fastood.data.views",
    "build": "fastood.detector.building.build",
    "convert": "fastood.converters.api",
    "evaluate": "fastood.evaluation.evaluate",
    "fit": "fastood.training.fit",
    "register_method": "fastood.methods.registry",
    "register_score": "fastood.scores.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fastood' has no attribute {name!r}")
    from fastood.system.sharing import brief_spinning

    # A program that uses only the other names does its own training, so its threads are left as they are.
    with brief_spinning() if name in ("fit", "build") else nullcontext():
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
