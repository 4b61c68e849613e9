"""What a run shows in TensorBoard, and in the other trackers that accelerate knows."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import numpy as np
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker, filter_trackers
from accelerate.utils import LoggerType
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from fastood.runs.metrics import Metrics
from fastood.system.errors import InputError, suggestion
from fastood.system.user_code import import_callable

KEY = "runtime.trackers"
PROJECT = "fastood"
P = ParamSpec("P")


def find_trackers(names: Iterable[str], folder: Path) -> list[Any]:
    """What accelerate takes as `log_with`. It would pass over a tracker that is not installed."""
    found: list[Any] = []
    known = [each.value for each in LoggerType if each != LoggerType.ALL]
    for name in dict.fromkeys(names):
        if ":" in name:
            if not isinstance(tracker := import_callable(KEY, name)(), GeneralTracker):
                raise InputError(f"{KEY}: {name} must make an accelerate.tracking.GeneralTracker.")
            found.append(tracker)
        elif name not in known:
            raise InputError(f"{KEY}: accelerate has no tracker {name!r}. {suggestion(name, known)}")
        elif name != "tensorboard":  # That one is always on.
            if not (installed := filter_trackers([name], folder)):
                raise InputError(f"{KEY}: {name} is not installed. Run: pip install {name}")
            found += installed
    return found


def _naming_the_folder(
    method: Callable[Concatenate["Trackers", P], None],
) -> Callable[Concatenate["Trackers", P], None]:
    """TensorBoard writes in a thread, and its faults come up later, with no file's name."""

    def named(trackers: "Trackers", /, *arguments: P.args, **options: P.kwargs) -> None:
        try:
            method(trackers, *arguments, **options)
        except OSError as error:
            error.filename = error.filename or trackers.tensorboard
            raise

    return named


class Trackers:
    """Writes nothing until it is started, which only the first rank does."""

    def __init__(self, accelerator: Accelerator, others: list[Any], folder: Path) -> None:
        self._accelerator, self._others, self._folder = accelerator, others, folder
        self._writer: SummaryWriter | None = None
        self.tensorboard: Path | None = None

    @_naming_the_folder
    def start(self, tensorboard: Path, steps_done: int, settings: Mapping[str, Any]) -> None:
        self.tensorboard = tensorboard
        # Purging hides what a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(str(tensorboard), purge_step=steps_done + 1, flush_secs=10)
        if self._others:
            self._accelerator.log_with = self._others
            self._accelerator.project_configuration.set_directories(str(self._folder))
            flat = {
                key: each if isinstance(each, int | float) else str(each) for key, each in settings.items()
            }
            self._accelerator.init_trackers(PROJECT, flat)

    @_naming_the_folder
    def scalars(self, values: Mapping[str, float], step: int) -> None:
        if self._writer:
            for tag, value in values.items():
                self._writer.add_scalar(tag, value, step)
            self._accelerator.log(dict(values), step)

    @_naming_the_folder
    def inputs(self, grid: Image.Image, step: int) -> None:
        if self._writer:
            self._writer.add_image("inputs", np.array(grid), step, dataformats="HWC")

    def results(self, content: Mapping[str, Any], step: int) -> None:
        """For the other trackers, whose tables compare runs. `+` is not allowed in MLflow's names."""
        metrics = Metrics.of(content)
        aurocs = {
            f"test/auroc/{row.score.replace('+', '_')}/{row.known}_vs_{row.novel}": row.auroc
            for row in metrics.rows
        }
        self._accelerator.log({"test/accuracy": metrics.accuracy, **aurocs}, step)

    @_naming_the_folder
    def score_histograms(self, table: Mapping[str, np.ndarray], scores: Iterable[str], step: int) -> None:
        assert self._writer is not None
        for score in scores:
            for name in dict.fromkeys(table["set"].tolist()):
                # Even bins: TensorBoard's own grow by a tenth each, and ODIN would fill just one.
                values = table[score][table["set"] == name]
                low, high = values.min(), values.max()
                edges = np.linspace(low, max(high, low + 1e-9 * max(1, abs(low))), 51)
                self._writer.add_histogram(f"scores/{score}/{name}", values, step, bins=edges)

    @_naming_the_folder
    def close(self) -> None:
        if self._writer:
            self._writer.close()
            for tracker in self._accelerator.trackers:  # `end_training` would also dissolve the ranks.
                tracker.finish()
