"""A finished run as a detector."""

from contextlib import suppress
from pathlib import Path

import torch

from fastood.detector.judge import Judge, PathLike, Rule
from fastood.detector.thresholds import Thresholds, advice_for
from fastood.models.weights import load_model
from fastood.runs.folder import Run
from fastood.runs.plugins import load_scores
from fastood.scores.keys import eval_settings
from fastood.scores.registry import is_registered, needs_statistics, parts_of
from fastood.scores.scorer import Scorer
from fastood.scores.statistics import Statistics
from fastood.system.errors import InputError
from fastood.system.host import best_device
from fastood.system.tensor_files import below_prefix, read_tensors


class Detector(Judge):
    """Make one with `Detector.load`. It needs the run folder and none of the data sets."""

    @classmethod
    def load(
        cls, run: PathLike, device: str | torch.device | None = None, *, trust_code: bool = False
    ) -> "Detector":
        """On the GPU if there is one. A run's `model.factory` and `plugins` are imported only on trust."""
        folder, device = Run(Path(run)), best_device(device)
        saved = folder.detector()
        folder.require(folder.model_file)
        gates = {key: saved[key] for key in ("score", "domain_score") if saved.get(key)}
        plugins = saved.get("plugins", [])
        load_scores(gates.values(), plugins, folder.folder, trust_code)
        with suppress(InputError):  # The verdict does without the others.
            load_scores(saved["eval"]["scores"], plugins, folder.folder, trust_code)
        settings = eval_settings(saved["eval"], gates.values(), absent=saved["eval"])
        names = list(filter(is_registered, (*settings.scores, *gates.values())))

        classifier, card = load_model(folder.model_file, trust_code)
        scorer = Scorer(names, classifier.head, settings, device)
        scorer.tuned = saved.get("tuned", {})
        remedy = f"Write it again: fastood eval {run}"
        if needs_statistics(names):
            scorer.statistics = Statistics(read_tensors(folder.statistics_file, remedy)[0], device)
            scorer.statistics.whole = _whole_bank(folder, saved.get("bank", []))
        if scorer.fits:
            fitted = read_tensors(folder.fitted_file, remedy)[0] if folder.fitted_file.exists() else {}
            scorer.fitted = {name: each.to(device) for name, each in fitted.items()}
            if unfitted := [
                n for n, each in parts_of(names).items() if each.fit and not below_prefix(n, fitted)
            ]:
                raise InputError(f"{run} has nothing fitted for {unfitted[0]}. Run: fastood eval {run}")
        advice = advice_for(run, saved["advice"])
        rule = Rule(gates, Thresholds.saved(saved | {"advice": advice}), saved.get("temperature"))
        return cls(classifier, card, scorer, rule)


def _whole_bank(run: Run, names: list[str]) -> list[torch.Tensor]:
    files = [run.features / Path(name).name for name in names]
    if not all(file.exists() for file in files):
        raise InputError(
            f"With eval.whole_bank, {run.features} holds the bank, and files of it are gone. "
            f"Make them again: fastood eval {run.folder}"
        )
    return [read_tensors(file)[0]["features"] for file in files]
