"""A run's images: by the split that it has stored or, for a new run, by what its first weights have seen."""

from contextlib import suppress

from fastood.data.assignment import Assignment, Seen
from fastood.data.files import DataFiles
from fastood.data.splits import Splits
from fastood.data.views import needs_outliers
from fastood.models.weights import read_model
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.runs.folder import Run
from fastood.runs.resolving import starting_run
from fastood.scores.registry import fitted_on
from fastood.system.errors import InputError
from fastood.system.preparation import Preprocessing
from fastood.system.ranks import ONE_PROCESS, Ranks

SPLIT_KEYS = {"val_fraction", "test_fraction", "outlier_val_fraction", "holdout"}
SPLIT_FILES = ("data.train", "data.outliers")


def splits_of(
    recipe: Recipe,
    imported: bool = False,
    preprocessing: Preprocessing | None = None,
    run: Run | None = None,
    ranks: Ranks = ONE_PROCESS,
    source: Run | None = None,
) -> Splits:
    """`run` is the recipe's output, wherever that lies now. `source` is a run whose weights are imported."""
    files = DataFiles(recipe.data, recipe.detector.calibration)
    fingerprints, own = files.fingerprints(ranks), run or Run(recipe.output)

    def earlier() -> Assignment | Seen:
        if _has_split_for(own, recipe, fingerprints, imported):
            return own.assignment(files)
        if imported and not source:
            # A share of the training file is tested on only if the weights are new to that file.
            return Seen(unlisted=bool(recipe.data.test) and not recipe.model.zero_shot)
        return _seen_by(source or starting_run(recipe), files)

    needs_validation = recipe.eval.tune or fitted_on(used_scores(recipe), "validation")
    return Splits(
        recipe.data,
        recipe.seed,
        files,
        imported=imported,
        preprocessing=preprocessing,
        earlier=ranks.on_first(earlier),
        needs_validation=bool(needs_validation or (recipe.optim.keep != "last" and not imported)),
        trains_on_outliers=not imported and needs_outliers(recipe.method.views()),
        once=ranks.on_first,
    )


def own_splits(run: Run, preprocessing: Preprocessing | None = None) -> Splits:
    """The run's images again. Another training file would split differently, so it is refused."""
    record = run.record()
    splits = splits_of(run.recipe(), "imported" in record, preprocessing, run)
    if record["data"].get("data.train") not in (None, splits.files.train.fingerprint):
        raise InputError(f"{splits.files.train.path} is not the file that {run.folder} was trained with.")
    return splits


def _has_split_for(run: Run, recipe: Recipe, fingerprints: dict[str, str], imported: bool) -> bool:
    if not run.holds_work or ("imported" in run.record()) != imported:
        return False
    then, files = run.recipe(), run.record()["data"]
    return (
        then.seed == recipe.seed
        and then.data.model_dump(include=SPLIT_KEYS) == recipe.data.model_dump(include=SPLIT_KEYS)
        and all(files.get(key) == fingerprints.get(key) for key in SPLIT_FILES)
        and "data.train" in fingerprints
    )


def _seen_by(run: Run | None, files: DataFiles) -> Seen:
    if run is None or not run.holds_work:  # Starting the network says what is wrong with it.
        return Seen()
    seen = Seen(unlisted=True)
    with suppress(InputError):  # An earlier format's split needs its betons.
        seen = run.assignment(files if _has_same_files(run, files) else None).seen
    if not run.model_file.exists():  # One of its checkpoints is being imported.
        return seen
    shares_classes = not set(read_model(run.model_file)[1].classes).isdisjoint(files.train.catalog.classes)
    return Seen(seen.hashes, seen.unlisted and shares_classes)


def _has_same_files(run: Run, files: DataFiles) -> bool:
    then = run.record()["data"]
    return all(
        key in files.by_key and then[key] == files.by_key[key].fingerprint
        for key in SPLIT_FILES
        if key in then
    )
