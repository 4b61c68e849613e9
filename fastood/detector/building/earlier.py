"""`fastood build --from`: what a new run takes over from an earlier one."""

import json
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fastood.converters.columns import Columns
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet
from fastood.detector.building.options import Options
from fastood.detector.building.settings import default_tree, typed_keys
from fastood.detector.image_table import ImageTable
from fastood.images.finding import find_images
from fastood.images.opening import measured
from fastood.images.ranges import enclosing_range, lies_outside
from fastood.models.weights import read_model
from fastood.recipe.keys import differences, dotted
from fastood.recipe.schema import recipe_from_tree
from fastood.runs.folder import Run
from fastood.runs.splitting import own_splits
from fastood.scores.registry import AUTO, KERNEL_HEAD, KERNEL_SCORES
from fastood.system.errors import InputError, counted
from fastood.system.host import own_cores
from fastood.system.preparation import WHOLE_DEPTH, range_option
from fastood.system.terminal import note

# These follow from the new run's own folders and number of images.
OWN_KEYS: tuple[str, ...] = ("output", "data.root", "data.train", "data.test_fraction", "optim.epochs")
# An earlier format's run has these only so that it stays as it was.
OWN_KEYS += ("data.keep_copies", "data.auto_resize")
CODE_KEYS = ("plugins", "model.factory", "data.augment.transform", "runtime.trackers")
OPTIONS = {"novel": "--novel", "unrelated": "--unrelated", "val": "--labels", "test": "--labels"}


class Earlier:
    """A finished run."""

    def __init__(self, folder: Path) -> None:
        self.run = Run(folder)
        self.run.require(self.run.metrics_file)
        self.run.require(self.run.model_file)
        self.recipe, self.card = self.run.recipe(), read_model(self.run.model_file)[1]
        self.preparation = self.card.preprocessing.preparation
        if Path(self.recipe.data.train or "").name != "photos.beton" or self.preparation.size is None:
            raise InputError(f"--from takes a run that `fastood build` made, and {folder} is none.")
        self.images = _image_table(self.run)

    def beton(self, name: str) -> Path:
        return self.run.folder / "data" / f"{name}.beton"

    def overrides(self, given: Sequence[str], has_test_set: bool) -> list[str]:
        """The keys in which it departs from the defaults, unless they are `given` anew."""
        defaults, typed = recipe_from_tree(default_tree(self.run)), typed_keys(given)
        keys = {
            key: new for key, (_, new) in differences(defaults, self.recipe).items() if key not in OWN_KEYS
        }
        if code := [key for key in CODE_KEYS if keys.pop(key, None) and key not in typed]:
            raise InputError(
                f"{self.run.folder} has {code[0]}, which runs code. Type that key again, if you trust it."
            )
        keys = {key: value for key, value in keys.items() if not self._is_own_beton(value)}
        keys = {key: value for key, value in keys.items() if value not in (AUTO, *KERNEL_SCORES)}
        # The default scores follow from the images.
        if set(self.recipe.eval.scores) <= {KERNEL_HEAD, *defaults.eval.scores}:
            keys.pop("eval.scores", None)
        if self.recipe.data.test_fraction and "data.test" not in typed and not has_test_set:
            keys["data.test_fraction"] = self.recipe.data.test_fraction
        keys["detector.accept"] = self.run.metrics()["settings"]["detector"]["accept"]  # Perhaps calibrated.
        keys |= {"model.revision": self.card.origin.revision, "model.layers": list(self.card.layers)}
        keys |= {"model.pretrained": self.recipe.model.pretrained, "model.freeze": self.recipe.model.freeze}
        if typed.get("model.name", self.card.name) != self.card.name:
            keys = {
                key: value
                for key, value in keys.items()
                if not key.startswith(("model.", "data.mean", "data.std"))
            }
        if typed.get("method.name", self.recipe.method.name) != self.recipe.method.name:
            keys = {key: value for key, value in keys.items() if not key.startswith("method.")}
        return [
            f"{key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in keys.items()
            if key not in typed
        ]

    def with_labels(self, options: Options) -> Options:
        """With its table of labels and its columns, unless others are given."""
        if options.labels or not self.images.labels:
            return options
        table = Path(self.images.labels["file"])
        if not table.is_file():
            raise InputError(f"{self.run.folder} took its labels from {table}, which is gone. Give --labels.")
        note(f"The labels come from {table}, as in {self.run.folder}.")
        columns = (
            Columns(**self.images.labels["columns"]) if options.columns == Columns() else options.columns
        )
        return replace(options, labels=table, columns=columns)

    def check_sets(self, given: Options, sets: Mapping[str, ImageSet]) -> None:
        """Refuses images that would lose their classes, or be left out, for want of --labels."""
        photos, folder = sets["photos"], self.run.folder
        if not given.labels and self.images.labels:
            listed = {
                (given.photos / sample.name).resolve() for each in sets.values() for sample in each.samples
            }
            names = find_images(given.photos)
            if unlisted := [name for name in names if (given.photos / name).resolve() not in listed]:
                table = self.images.labels["file"]
                raise InputError(
                    f"{table} lacks {counted(len(unlisted), 'image')} of {given.photos}, such as "
                    f"{unlisted[0]}. Add their rows, or give that table as --labels to do without them."
                )
        elif not given.labels and len(self.card.classes) > 1 and "/" not in next(iter(photos.samples)).name:
            raise InputError(
                f"{folder} has several classes, and {given.photos} no class folders. Give --labels."
            )
        had = {Path(value).stem for value in dotted(self.recipe).values() if self._is_own_beton(value)}
        for option in sorted({OPTIONS[name] for name in had.difference(sets) if name in OPTIONS}):
            note(f"Warning: {folder} was built with {option}, which is not taken over. Give it again.")

    def check_range(self, photos: Iterable[Sample]) -> None:
        """Its range is taken over, though a new class may be brighter or darker than anything that it saw."""
        inherited = self.preparation.range
        if inherited is None or inherited == WHOLE_DEPTH:
            return
        files = [sample.image for sample in photos]
        with ThreadPoolExecutor(own_cores()) as pool:
            images = list(pool.map(measured, files))
        for file, spans in zip(files, images, strict=True):
            if spans and lies_outside(spans, inherited):
                wider = enclosing_range([span for image in images for span in image])
                raise InputError(
                    f"{file!s} would be all black or white in the range of {self.run.folder}. Pass "
                    f"{range_option(wider)} to hold all the images, or {range_option(inherited)} to keep it."
                )

    def _is_own_beton(self, value: object) -> bool:
        return isinstance(value, str) and Path(value).parent == self.recipe.data.root


def _image_table(run: Run) -> ImageTable:
    """A run of an earlier format lacks it or its groups, which its betons may still have."""
    stored = ImageTable.load(run.image_table_file) if run.image_table_file.exists() else None
    if stored is None or stored.groups is None:
        with suppress(InputError):
            return ImageTable.of(own_splits(run))
    if stored is None:
        raise InputError(f"{run.folder} keeps no list of its images, so --from needs its data/ as it was.")
    return stored
