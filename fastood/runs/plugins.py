"""A run's plug-ins are someone's code: they are imported only for a score that is wanted, and on trust."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fastood.scores.registry import is_registered, yields
from fastood.system.errors import InputError, listing
from fastood.system.user_code import TRUST, import_plugin, is_imported


def load_scores(names: Iterable[str], plugins: Sequence[str], run: Path, trust_code: bool) -> None:
    may_replace = not all(map(is_imported, plugins))
    missing = [
        name for name in names if not is_registered(name) or (may_replace and yields(name.partition("+")[0]))
    ]
    if not missing:
        return
    if plugins and not trust_code:
        comes = "may come" if is_registered(missing[0]) else "comes"
        raise InputError(
            f"The score {missing[0]} of {run} {comes} from {listing(plugins)}, which is code outside "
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
