"""Hashes of a user's source files, which comments, docstrings and formatting do not change."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

from fastood.system.errors import InputError
from fastood.system.user_code import library_folders


def source_file(module: str) -> Path | None:
    """Returns the file of an imported module. A notebook and a compiled module have none."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file and file.endswith(".py") and Path(file).is_file():
        return Path(file)
    return None


def code_digests(modules: Iterable[str]) -> dict[str, str]:
    """Returns a hash for each of `modules` and for each module of the user's that they import, by name."""
    digests: dict[str, str] = {}
    libraries = library_folders()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        file = source_file(module)
        if file is None or module in digests or module.partition(".")[0] == "fastood":
            continue
        tree = _without_docstrings(file)
        digests[module] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
        for name in _imports(tree, sys.modules[module].__package__):
            if not str(source_file(name)).startswith(libraries):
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
