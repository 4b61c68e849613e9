"""A run's plug-ins are someone's code: they are imported only for a score that is wanted, and on trust."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from fastood.methods.state import trained_state
from fastood.runs.folder import Run
from fastood.scores.registry import is_registered, needs_state
from fastood.scores.scorer import MethodState
from fastood.system.errors import InputError, listing
from fastood.system.tensor_files import read_tensors
from fastood.system.user_code import TRUST, import_plugin


def method_state(run: Run | None, head: nn.Linear, names: Iterable[str]) -> MethodState | None:
    """The trained state of the run's method, if any of these scores reads it."""
    if run is None or not needs_state(names) or not run.method_file.exists():
        return None
    tensors = {name: each.clone() for name, each in read_tensors(run.method_file)[0].items()}
    return partial(trained_state, run.record()["method"], tensors, head.out_features, head.in_features)


def load_scores(names: Iterable[str], plugins: Sequence[str], run: Path, trust_code: bool) -> None:
    names = list(names)
    missing = [name for name in names if not is_registered(name)]
    # A score that reads the state needs the method too, which may be in another file.
    if not missing and not (trust_code and needs_state(names)):
        return
    if plugins and not trust_code:
        raise InputError(
            f"The score {missing[0]} of {run} comes from {listing(plugins)}, which is code outside "
            f"fastood. {TRUST}"
        )
    faults = []
    for plugin in plugins:
        try:
            import_plugin(plugin)
        except InputError as error:  # It may hold only the method, which is no longer needed.
            faults.append(str(error))
    if missing := [name for name in missing if not is_registered(name)]:
        remedy = "Name its module, as in: fastood eval RUN 'plugins=[my_module]'. Or choose another score."
        raise InputError(
            "\n".join([f"{run} uses the score {missing[0]}, which is not registered.", *(faults or [remedy])])
        )


def check_gates_are_built_in(saved: Mapping[str, Any], run: Path, trust_code: bool) -> None:
    """`saved` is a detector.json. An old run's plug-in may have its own score under a built-in name."""
    if not saved.get("needs_plugins"):
        return
    if not trust_code:
        raise InputError(f"A gate of {run} may have a score from {listing(saved['plugins'])}. {TRUST}")
    for plugin in saved["plugins"]:
        import_plugin(plugin)  # Registering such a score is refused.
