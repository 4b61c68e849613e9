"""A run folder: its files, and who may write to it. docs/runs.md gives the format."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastood.recipe.keys import differences, marks_of
from fastood.recipe.schema import Recipe, recorded_recipe
from fastood.system.errors import InputError
from fastood.system.files import FORMAT, lock, read_versioned, write_bytes, write_json
from fastood.system.settings import Mark


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record_file = folder / "run.json"
        self.recipe_file = folder / "recipe.yaml"
        self.model_file = folder / "model.safetensors"
        self.metrics_file = folder / "metrics.json"
        self.scores_file = folder / "scores.npz"
        self.margins_file = folder / "margins.npz"
        self.detector_file = folder / "detector.json"
        self.statistics_file = folder / "statistics.safetensors"
        self.fitted_file = folder / "fitted.safetensors"
        self.method_file = folder / "method.safetensors"
        self.inputs_file = folder / "inputs.png"
        self.report_file = folder / "report.html"
        self.features = folder / "features"
        self.checkpoints = folder / "checkpoints"
        self.tensorboard = folder / "tensorboard"
        self.trackers = folder / "trackers"

    @property
    def started(self) -> bool:
        return self.record_file.exists() and self.recipe_file.exists()

    @property
    def finished(self) -> bool:
        """metrics.json is written last."""
        return self.started and self.metrics_file.exists()

    def record(self) -> dict[str, Any]:
        return read_versioned(self.record_file)

    def metrics(self) -> dict[str, Any]:
        return read_versioned(self.metrics_file)

    def recipe(self, overrides: Iterable[str] = ()) -> Recipe:
        """Imports none of its plug-ins."""
        self.record()  # Refuses a later format by name, before its keys would look misspelt.
        return recorded_recipe(self.recipe_file, overrides)

    def require(self, file: Path) -> None:
        """For readers: `file` is one that training writes at its end."""
        if not self.started:
            raise InputError(
                f"{self.folder} is not a run folder. Give the `output` of a recipe that has run."
            )
        self.record()
        if not file.exists():
            command = shlex.join(["fastood", "train", str(self.recipe_file), f"output={self.folder}"])
            raise InputError(
                f"{self.folder} has no {file.name}, as the run has not finished. Resume it: {command}"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("a") as file:
            lock(file, f"Another process is running in {self.folder}. Wait for it, or choose another output.")
            yield

    def check_same(self, recipe: Recipe, data: dict[str, str]) -> None:
        """Refuse a folder that belongs to anything else. `data` has each file's fingerprint, by key."""
        if not self.started:
            if self.folder.is_file():
                raise InputError(f"output: {self.folder} is a file. Name a folder.")
            ours = (self.recipe_file, self.model_file, self.metrics_file, self.scores_file, self.checkpoints)
            if found := [file.name for file in ours if file.exists()]:
                raise InputError(f"output: {self.folder} has a {found[0]} but is not a run. Choose another.")
            return
        recorded = self.record()["data"]
        changes = [
            f"  {key}: was {old}, is now {new}"
            for key, (old, new) in differences(self.recipe(), recipe).items()
            if Mark.RESUMABLE not in marks_of(Recipe, key)
            # A moved file is the same data if its fingerprint is.
            and not (key in data and data[key] == recorded.get(key))
        ]
        changes = changes or [
            f"  {key}: the file has changed" for key in data if data[key] != recorded.get(key)
        ]
        if changes:
            raise InputError(
                "\n".join([f"{self.folder} holds a run with other settings:", *changes])
                + "\nChoose another output, or delete that folder. "
                "To change only the evaluation, use `fastood eval`."
            )

    def begin(self, recipe: Recipe, record: dict[str, Any]) -> None:
        earlier = self.record() if self.started else {}
        write_json(self.record_file, record | earlier | {"format": FORMAT})
        write_bytes(self.recipe_file, recipe.to_yaml().encode())

    def update_record(self, **facts: Any) -> None:
        write_json(self.record_file, self.record() | facts | {"format": FORMAT})
