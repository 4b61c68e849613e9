"""A run is trained by one version of the user's method, transform and network."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.user_code import import_callable, library_folders


def training_code(recipe: Recipe) -> dict[str, str]:
    """Returns what run.json keeps under `code`: a hash of each of the user's modules that training runs."""
    modules = [type(recipe.method).__module__]
    functions = {
        "model.factory": recipe.model.factory,
        "data.augment.transform": recipe.data.augment.transform,
    }
    for key, name in functions.items():
        if name:
            import_callable(key, name)
            modules.append(name.partition(":")[0] if ":" in name else name.rpartition(".")[0])
    return _code_digests(modules)


def changed_file(run: Run, recipe: Recipe) -> Path | None:
    """Returns a file of the user's whose code is not what `run` was trained with, if there is one."""
    if not run.holds_work:
        return None
    record = run.record()
    if "code" in record:
        for module, digest in training_code(recipe).items():
            if record["code"].get(module, digest) != digest:
                return _source_file(module)
    elif record.get("method_code"):  # Earlier formats have only the hash of the method's whole file.
        file = _source_file(type(recipe.method).__module__)
        if file and hashlib.sha256(file.read_bytes()).hexdigest() != record["method_code"]:
            return file
    return None


def check_same_code(run: Run, recipe: Recipe) -> None:
    """Refuses to take the remaining steps of a stopped run with other code."""
    if run.model_file.exists() or not recipe.checkpoint.check_code:
        return
    if file := changed_file(run, recipe):
        raise InputError(
            f"The code in {file} has changed since {run.folder} began. Restore it, or choose another output. "
            "If the change leaves training as it was, resume with checkpoint.check_code=false."
        )


def _source_file(module: str) -> Path | None:
    """Returns the file of an imported module. A notebook and a compiled module have none."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file and file.endswith(".py") and Path(file).is_file():
        return Path(file)
    return None


def _code_digests(modules: Iterable[str]) -> dict[str, str]:
    """Returns a hash for each of `modules` and for each module of the user's that they import, by name.

    Comments, docstrings and formatting do not change it.
    """
    digests: dict[str, str] = {}
    libraries = library_folders()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        file = _source_file(module)
        if file is None or module in digests or module.partition(".")[0] == "fastood":
            continue
        tree = _without_docstrings(file)
        digests[module] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
        for name in _imports(tree, sys.modules[module].__package__):
            if not str(_source_file(name)).startswith(libraries):
                waiting.append(name)
    return digests


def _without_docstrings(file: Path) -> ast.Module:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:  # The file was edited after it was imported.
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct it.") from None
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            del node.body[0]
    return tree


def _imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    """Yields every imported name that may be a module's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)
