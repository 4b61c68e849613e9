"""Importing the modules and functions that a recipe names."""

import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from fastood.system.errors import InputError, first_line

TRUST = "If you trust it, pass --trust-code (in Python, trust_code=True)."


def import_plugin(name: str) -> None:
    """`name` is a module, or the path of a .py file."""
    path = Path(name) if name.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"plugins: {path} does not exist. Check the path.")
    module_name = path.stem if path else name
    if not all(module_name.split(".")) or "/" in module_name:
        raise InputError(f"plugins: {name!r} is neither a module's name nor the path of a .py file.")
    try:
        with _searching(path.parent if path else Path.cwd()):
            module = import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise InputError(
            f"plugins: cannot import {name!r}: {error}. The module and what it imports must be "
            "installed or in the working directory. Or give the path of its .py file."
        ) from None
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"plugins: importing {name!r} failed. {located(error)}") from None
    path = path or Path(f"{name}.py")
    if path.is_file() and not path.samefile(getattr(module, "__file__", None) or "."):
        raise InputError(f"plugins: another module is already named {module_name!r}. Rename {path}.")


def located(error: Exception) -> str:
    """The error, with the last line of the user's own code that led to it."""
    libraries = library_folders()
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(libraries)] or frames
    return f"{own[-1].filename}, line {own[-1].lineno}: {type(error).__name__}: {first_line(error)}"


def library_folders() -> tuple[str, ...]:
    """Returns the beginnings of the paths of all code that is not the user's own."""
    installed = [folder for folder in sys.path if any(Path(folder).glob("*.dist-info"))]
    return str(Path(__file__).parent.parent), "<", sysconfig.get_path("stdlib"), *map(str, installed)


def import_callable(key: str, name: str) -> Any:
    """What the recipe's `key` names as `module:function`."""
    try:
        with _searching(Path.cwd()):
            found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}: cannot import {name!r}: {error}. Write it as module:function, with the "
            "module installed or in the working directory."
        ) from None
    if not callable(found):
        raise InputError(f"{key}: {name} is not a function. Write it as module:function.")
    return found


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    """A console script, unlike `python -m`, does not look in the working directory."""
    sys.path.append(str(folder))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
