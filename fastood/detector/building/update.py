"""`fastood build --from`: what a new run takes over from an earlier one."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fastood.converters.encoding import Sample
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.detector.manifests import manifest_of, subsets_by_side
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.results import scoring_store, without_mirror
from fastood.images.opening import measured
from fastood.images.ranges import enclosing_range, lies_outside
from fastood.models.classifier import Classifier
from fastood.models.weights import read_model
from fastood.recipe.keys import differences, dotted
from fastood.recipe.reading import Tree
from fastood.recipe.schema import Recipe
from fastood.runs.folder import Run
from fastood.runs.resolving import resolved
from fastood.runs.start import open_splits, starting_network
from fastood.scores.registry import AUTO, KERNEL_SCORES
from fastood.system.copying import copy_of
from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.host import best_device, own_cores, tuned_for_speed
from fastood.system.preparation import WHOLE_DEPTH, range_option
from fastood.system.ranks import Ranks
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
        self.manifest = manifest_of(self.run)

    def beton(self, name: str) -> Path:
        return self.run.folder / "data" / f"{name}.beton"

    def overrides(self, defaults: Recipe, typed: Tree, has_test_set: bool) -> list[str]:
        """The keys in which it departs from `defaults`, unless they are typed anew."""
        keys = {
            key: new for key, (_, new) in differences(defaults, self.recipe).items() if key not in OWN_KEYS
        }
        if code := [key for key in CODE_KEYS if keys.pop(key, None) and key not in typed]:
            raise InputError(
                f"{self.run.folder} has {code[0]}, which runs code. Type that key again, if you trust it."
            )
        keys = {key: value for key, value in keys.items() if not self._is_own_beton(value)}
        keys = {key: value for key, value in keys.items() if value not in (AUTO, *KERNEL_SCORES)}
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

    def note_missing(self, sets: Iterable[str]) -> None:
        had = {Path(value).stem for value in dotted(self.recipe).values() if self._is_own_beton(value)}
        for option in sorted({OPTIONS[name] for name in had.difference(sets) if name in OPTIONS}):
            note(
                f"Warning: {self.run.folder} was built with {option}, which is not taken over. Give it again."
            )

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

    def hand_over_features(self, recipe: Recipe) -> None:
        """Into the new run's folder, where its training and evaluation will find them."""
        recipe, device = resolved(recipe), best_device()
        splits, copied = open_splits(recipe), 0
        subsets = [subset for _, subset in subsets_by_side(splits)]
        if recipe.model.freeze:
            with tuned_for_speed(recipe.runtime.threads), seeded(recipe.seed, device):
                classifier = starting_network(recipe, splits).classifier.to(device)
                old_classifier = _with_classes(classifier, len(self.card.classes))
                for each in [without_mirror(recipe), recipe] if recipe.eval.mirror else [recipe]:
                    store = _store(classifier, each, splits, Run(recipe.output))
                    earlier = _store(old_classifier, each, splits, self.run)
                    copied = sum(store.take_over(subset, earlier, self.manifest) for subset in subsets)
        why = "" if copied else " That takes the same frozen backbone and --size, and its features/."
        note(
            f"{self.run.folder} had the features of {copied:,} of the {sum(map(len, subsets)):,} images.{why}"
        )

    def _is_own_beton(self, value: object) -> bool:
        return isinstance(value, str) and Path(value).parent == self.recipe.data.root


def _store(classifier: Classifier, recipe: Recipe, splits: Splits, run: Run) -> FeatureStore:
    return scoring_store(recipe, splits, classifier, Sources(classifier.device), Ranks(), run)


def _with_classes(classifier: Classifier, count: int) -> Classifier:
    """Only to name files with, which also go by the size of the head."""
    other = Classifier(classifier.backbone, copy_of(classifier.head))
    other.head.out_features = count
    other.freeze()
    return other
