"""What a run shows in TensorBoard, and in the other trackers that accelerate knows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker, filter_trackers
from accelerate.utils import LoggerType
from PIL import Image
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from fastood.data.batches import Batch
from fastood.data.settings import DataSettings
from fastood.metrics.ood import ID
from fastood.runs.metrics import Metrics
from fastood.system.errors import InputError, suggestion
from fastood.system.user_code import import_callable

KEY = "runtime.trackers"
PROJECT = "fastood"
GRID_COLUMNS = 12
GRID_GAP = 2
MAX_TILE = 128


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


def input_grid(batch: Batch, data: DataSettings) -> Image.Image:
    """The first images of each view, a view to a line, as the network sees them."""
    mean, std = torch.tensor(data.mean), torch.tensor(data.std)
    lines = [batch.images[rows][:GRID_COLUMNS].permute(0, 2, 3, 1).cpu() for rows in batch.views.values()]
    height, width = batch.images.shape[2:]
    scale = min(1.0, MAX_TILE / max(height, width))
    tile = max(1, round(width * scale)), max(1, round(height * scale))
    pitch_x, pitch_y = tile[0] + GRID_GAP, tile[1] + GRID_GAP
    grid = Image.new(
        "RGB", (max(map(len, lines)) * pitch_x - GRID_GAP, len(lines) * pitch_y - GRID_GAP), "white"
    )
    for y, line in enumerate(lines):
        for x, pixels in enumerate(((line * std + mean) * 255).round().clamp(0, 255).byte().numpy()):
            grid.paste(Image.fromarray(pixels).resize(tile), (x * pitch_x, y * pitch_y))
    return grid


class Trackers:
    """Writes nothing until it is started, which only the first rank does."""

    def __init__(self, accelerator: Accelerator, others: list[Any], folder: Path) -> None:
        self._accelerator, self._others, self._folder = accelerator, others, folder
        self._writer: SummaryWriter | None = None
        self._tensorboard: Path | None = None

    def start(self, tensorboard: Path, steps_done: int, settings: Mapping[str, Any]) -> None:
        self._tensorboard = tensorboard
        plain = {key: each if isinstance(each, int | float) else str(each) for key, each in settings.items()}
        given = {key: each for key, each in plain.items() if not key.startswith(("output", "checkpoint."))}
        with self._naming_the_folder():
            # Purging hides what a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(tensorboard), purge_step=steps_done + 1, flush_secs=10)
            # `add_hparams` would make a second run of them, apart from the curves.
            hparams = hparams_pb(given, trial_id=str(settings.get("output")))
            self._writer._get_file_writer().add_summary(hparams)
            if self._others:
                self._accelerator.log_with = self._others
                self._accelerator.project_configuration.set_directories(str(self._folder))
                self._accelerator.init_trackers(PROJECT, plain)

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        if self._writer:
            with self._naming_the_folder():
                for tag, value in values.items():
                    self._writer.add_scalar(tag, value, step)
                # MLflow allows no `+` in a name.
                self._accelerator.log({tag.replace("+", "_"): value for tag, value in values.items()}, step)

    def inputs(self, grid: Image.Image, step: int) -> None:
        if self._writer:
            with self._naming_the_folder():
                self._writer.add_image("inputs", np.array(grid), step, dataformats="HWC")

    def results(self, content: Mapping[str, Any], step: int) -> None:
        """The test figures, which nothing has seen before the end."""
        metrics = Metrics.of(content)
        figures = {"test/accuracy": metrics.accuracy}
        for (score, (known, novel)), row in metrics.detections.items():
            for metric in ("auroc", "fpr95"):
                figures[f"test/{metric}/{score}/{known}_vs_{novel}"] = row.figure(metric)
        # TensorBoard's table of runs opens with the first five tags by name, which are those of `final/`.
        figures["final/test_accuracy"] = metrics.accuracy
        score = metrics.detector.score if metrics.detector.score in metrics.scores else metrics.scores[0]
        if rows := [metrics.detections[score, (ID, name)] for name in metrics.novel_sets]:
            figures["final/test_auroc"] = fmean(row.auroc for row in rows)
            figures["final/test_fpr95"] = fmean(row.fpr95 for row in rows)
        self.scalars(figures, step)

    def score_histograms(self, table: Mapping[str, np.ndarray], scores: Iterable[str], step: int) -> None:
        assert self._writer is not None
        for score in scores:
            for name in dict.fromkeys(table["set"].tolist()):
                # Even bins: TensorBoard's own grow by a tenth each, and ODIN would fill just one.
                values = table[score][table["set"] == name]
                low, high = values.min(), values.max()
                edges = np.linspace(low, max(high, low + 1e-9 * max(1, abs(low))), 51)
                with self._naming_the_folder():
                    self._writer.add_histogram(f"scores/{score}/{name}", values, step, bins=edges)

    def close(self) -> None:
        if self._writer:
            with self._naming_the_folder():
                self._writer.close()
                for tracker in self._accelerator.trackers:  # `end_training` would also dissolve the ranks.
                    tracker.finish()

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        """TensorBoard writes in a thread, and its faults come up later, with no file's name."""
        try:
            yield
        except OSError as error:
            error.filename = error.filename or self._tensorboard
            raise
