"""A run folder: its files, and who may write to it. docs/formats.md gives the format."""

import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastood.data.assignment import Assignment
from fastood.data.files import DataFiles
from fastood.metrics.calibration import Calibration
from fastood.recipe.keys import differences, marks_of
from fastood.recipe.schema import Recipe, recorded_recipe
from fastood.runs import migrate
from fastood.system.errors import InputError
from fastood.system.files import (
    FORMAT,
    check_holds_only,
    lock,
    read_npz,
    read_versioned,
    write_bytes,
    write_json,
)
from fastood.system.settings import Mark

if TYPE_CHECKING:
    from fastood.runs.examples import Examples


class _ResultPath:
    """The path of one of the files that an evaluation replaces together."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, run: "Run", _: type) -> Path:
        return new if (new := run._arriving / self.name).exists() else run.folder / self.name


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record_file = folder / "run.json"
        self.recipe_file = folder / "recipe.yaml"
        self.model_file = folder / "model.safetensors"
        self.method_file = folder / "method.safetensors"
        self.inputs_file = folder / "inputs.png"
        self.image_table_file = folder / "ledger.npz"
        self.build_marker = folder / "data/.from-fastood-build"
        self.split_file = folder / "split.npz"
        self.job_file = folder / "slurm.json"
        self.report_file = folder / "report.html"
        self.features = folder / "features"
        self.checkpoints = folder / "checkpoints"
        self.tensorboard = folder / "tensorboard"
        self.trackers = folder / "trackers"
        # New results on their way to their places. Readers look here first.
        self._arriving = folder / ".results"

    metrics_file = _ResultPath("metrics.json")
    scores_file = _ResultPath("scores.npz")
    margins_file = _ResultPath("margins.npz")
    calibration_file = _ResultPath("calibration.npz")
    detector_file = _ResultPath("detector.json")
    statistics_file = _ResultPath("statistics.safetensors")
    examples_file = _ResultPath("examples.safetensors")
    fitted_file = _ResultPath("fitted.safetensors")

    @property
    def started(self) -> bool:
        return self.record_file.exists() and self.recipe_file.exists()

    @property
    def holds_work(self) -> bool:
        """A run that failed before its first checkpoint has nothing to lose, so it takes other settings."""
        kept = self.model_file, self.metrics_file, self.scores_file, *self.checkpoints.glob("*.safetensors")
        return self.started and any(file.exists() for file in kept)

    @property
    def finished(self) -> bool:
        """metrics.json is written last."""
        return self.started and self.metrics_file.exists()

    @property
    def intact(self) -> bool:
        """Finished, and nothing that training would write again has been lost since."""
        return self.finished and self.model_file.exists() and self.detector_file.exists()

    def record(self) -> dict[str, Any]:
        return read_versioned(self.record_file)

    def metrics(self) -> dict[str, Any]:
        return migrate.metrics(read_versioned(self.metrics_file, self._write_again))

    def detector(self) -> dict[str, Any]:
        self.require(self.detector_file)
        return migrate.detector(read_versioned(self.detector_file, self._write_again))

    def calibration(self) -> Calibration:
        file = self.calibration_file
        return migrate.calibration(read_npz(file, Calibration, self._write_again) if file.exists() else None)

    def assignment(self, files: DataFiles | None = None) -> Assignment:
        """A run that stored none needs its betons: `files`, or else those that its recipe names."""
        record = self.record()
        if record["format"] >= migrate.TWO_GATES:
            return Assignment.load(self.split_file)
        recipe = self.recipe()
        files = files or DataFiles(recipe.data, None)
        if record["data"].get("data.train") not in (None, files.train.fingerprint):
            raise InputError(f"{files.train.path} is not the file that {self.folder} was trained with.")
        return migrate.assignment(recipe, files, record)

    def examples(self) -> "Examples":
        from fastood.runs.examples import Examples  # Only here is torch needed.

        self.require(self.examples_file)
        kept = Examples.load(self.examples_file, self._write_again)
        return replace(kept, judged=replace(kept.judged, scores=migrate.gate_columns(kept.judged.scores)))

    def recipe(self, overrides: Iterable[str] = ()) -> Recipe:
        """Imports none of its plug-ins."""
        version = self.record()["format"]  # A later one is refused by name, before its keys look misspelt.
        return recorded_recipe(self.recipe_file, overrides, partial(migrate.recipe, version=version))

    def require(self, file: Path) -> None:
        """For readers: `file` is one that training writes at its end."""
        if not self.started:
            raise InputError(
                f"{self.folder} is not a run folder. Give the `output` of a recipe that has run."
            )
        imported = "imported" in self.record()
        if file.exists():
            return
        lacks = f"{self.folder} has no {file.name}"
        if self.model_file.exists() and (self.finished or imported):
            raise InputError(f"{lacks}. {self._write_again}")
        if imported:
            raise InputError(f"{lacks}. Run the `fastood import` that made it again.")
        command = shlex.join(["fastood", "train", str(self.recipe_file), f"output={self.folder}"])
        if self.finished:
            raise InputError(
                f"{lacks}. Restore it, or make it again from the last checkpoint, if any: {command}"
            )
        raise InputError(f"{lacks}, as the run has not finished. Resume it: {command}")

    @property
    def _write_again(self) -> str:
        return f"Write it again: {shlex.join(['fastood', 'eval', str(self.folder)])}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self.holding(".lock"):
            self._place_results()
            yield

    @contextmanager
    def holding(self, lock_name: str) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / lock_name).open("a") as file:
            lock(file, f"Another process is running in {self.folder}. Wait for it, or choose another output.")
            yield

    def settle(self) -> None:
        """Put in place the results that a killed process left on their way, if the folder can be had."""
        if self._arriving.is_dir():
            with suppress(InputError, OSError), self.locked():
                pass

    @contextmanager
    def replacing_results(self) -> Iterator["Run"]:
        """For a process that has the lock. What it writes to the given run arrives whole or not at all."""
        draft = self.folder / ".results.partial"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            yield Run(draft)
            draft.rename(self._arriving)  # From here on, readers see the new results.
        except OSError as error:
            error.filename = error.filename and str(error.filename).replace(f"/{draft.name}/", "/")
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._place_results()

    def _place_results(self) -> None:
        """metrics.json goes first and comes last, so that even a user's own script never sees a mixture."""
        if not self._arriving.is_dir():
            return
        if files := sorted(self._arriving.iterdir(), key=lambda file: file.name == "metrics.json"):
            for stale in (self.report_file, self.folder / "metrics.json"):
                stale.unlink(missing_ok=True)
        for file in files:
            file.replace(self.folder / file.name)
        self._arriving.rmdir()

    def check_unused(self) -> None:
        """Refuse a folder that is not a run's and holds anything else, which a run's files might replace."""
        if self.folder.is_file():
            raise InputError(f"output: {self.folder} is a file. Name a folder.")
        if self.started:
            self.record()  # It refuses another program's run.json.
        elif not self.build_marker.exists():
            own = [self.job_file.name, "seed-*", "*=*", "slurm"]  # Of a sweep with this output.
            if self.split_file.exists():  # A process was killed while it began the run.
                own += [self.split_file.name, self.record_file.name]
            check_holds_only(self.folder, own)

    def check_same(self, recipe: Recipe, data: dict[str, str]) -> None:
        """Refuse a folder that belongs to anything else. `data` has each file's fingerprint, by key."""
        self.check_unused()
        if not self.started:
            return
        recorded = self.record()["data"]
        if not self.holds_work:
            return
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
            remedy = "Choose another output, or delete that folder. "
            remedy += "To change only the evaluation, use `fastood eval`."
            if self.finished:
                remedy += " To train on from its weights, choose another output and set "
                remedy += f"model.init={self.folder}"
            raise InputError("\n".join([f"{self.folder} holds a run with other settings:", *changes, remedy]))

    def begin(self, recipe: Recipe, record: dict[str, Any], assignment: Assignment) -> None:
        """A run of an earlier format gets today's files first, and today's number last."""
        earlier = self.record() if self.holds_work else {}
        assignment.save(self.split_file)
        if earlier:
            earlier.setdefault("first_format", earlier["format"])
            write_bytes(self.recipe_file, recipe.to_yaml().encode())
        write_json(self.record_file, record | earlier | {"format": FORMAT})
        if not earlier:
            write_bytes(self.recipe_file, recipe.to_yaml().encode())

    def update_record(self, **metadata: Any) -> None:
        write_json(self.record_file, self.record() | metadata)
