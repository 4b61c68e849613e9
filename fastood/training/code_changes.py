"""A run is trained by one version of the user's method, transform and network."""

import hashlib
from pathlib import Path

from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.code_digests import code_digests, source_file
from fastood.system.errors import InputError
from fastood.system.user_code import import_callable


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
    return code_digests(modules)


def changed_file(run: Run, recipe: Recipe) -> Path | None:
    """Returns a file of the user's whose code is not what `run` was trained with, if there is one."""
    if not run.holds_work:
        return None
    record = run.record()
    if "code" in record:
        for module, digest in training_code(recipe).items():
            if record["code"].get(module, digest) != digest:
                return source_file(module)
    elif record.get("method_code"):  # Earlier formats have only the hash of the method's whole file.
        file = source_file(type(recipe.method).__module__)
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
