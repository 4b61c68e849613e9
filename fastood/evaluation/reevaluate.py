"""`fastood eval`: a finished run, evaluated again with other scores, sets or thresholds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.evaluation.class_names import output_names
from fastood.evaluation.finish import check_evaluable, evaluate_into
from fastood.evaluation.kept_thresholds import calibrated_overrides, last_detector
from fastood.metrics.thresholds import GATE_KEYS
from fastood.models.weights import load_model
from fastood.recipe.keys import differences, marks_of
from fastood.recipe.reading import apply_overrides
from fastood.recipe.schema import Recipe, import_plugins, used_scores
from fastood.runs.finding import find_runs
from fastood.runs.folder import Run
from fastood.runs.plugins import check_gates_are_built_in, load_scores, method_state
from fastood.runs.start import open_splits
from fastood.system.errors import InputError, TrainingError, listing
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.settings import Mark
from fastood.system.terminal import note


def evaluate_runs(
    folder: Path, overrides: Sequence[str], trust_code: bool, fresh_thresholds: bool = False
) -> Iterator[dict[str, Any]]:
    """Evaluate a run again, or each run below a folder, going on past one that fails."""
    import_plugins(apply_overrides({}, overrides))  # Those that the user has typed need no trust.
    sources = Sources(best_device())
    if (alone := Run(folder)).started or not folder.is_dir():
        alone.require(alone.model_file)
        recipe = _new_recipe(alone, overrides, trust_code, fresh_thresholds)
        yield _evaluate_run(alone, recipe, sources, trust_code, fresh_thresholds)
        return
    runs, unfinished = find_runs([folder], lambda run: run.model_file.exists())
    # Any refusal comes before the work.
    recipes = [_new_recipe(run, overrides, trust_code, fresh_thresholds) for run in runs]
    if unfinished:
        note(f"Left out as unfinished: {listing(run.folder for run in unfinished)}.")
    faults = []
    for number, (run, recipe) in enumerate(zip(runs, recipes, strict=True), 1):
        note(f"Run {number} of {len(runs)}: {run.folder}")
        try:
            yield _evaluate_run(run, recipe, sources, trust_code, fresh_thresholds)
        except (InputError, TrainingError) as error:
            faults.append((run.folder, error))
    if faults:
        kind = InputError if all(isinstance(error, InputError) for _, error in faults) else TrainingError
        reasons = [f"{path}: {error}" for path, error in faults]
        raise kind("\n".join([f"{len(faults):,} of {len(runs):,} runs were not evaluated.", *reasons]))


def _new_recipe(run: Run, overrides: Sequence[str], trust_code: bool, fresh_thresholds: bool) -> Recipe:
    if not fresh_thresholds:
        overrides = [*calibrated_overrides(run), *overrides]
    trained = run.recipe()
    try:
        recipe = run.recipe(overrides)
    except InputError as error:  # An override may name a score or key of a plug-in that is not loaded yet.
        if not trained.plugins:
            raise
        if not trust_code:
            raise InputError(f"{error}\nThe run's plug-ins are imported only with --trust-code.") from None
        import_plugins({"plugins": trained.plugins})
        recipe = run.recipe(overrides)
    saved, _ = last_detector(run)
    if all(saved.get(key) == getattr(recipe.detector, key) for key in GATE_KEYS):
        check_gates_are_built_in(saved, run.folder, trust_code)
    # The run's own plug-ins stay listed, since a detector may need them.
    plugins = tuple(dict.fromkeys([*recipe.plugins, *trained.plugins]))
    load_scores(used_scores(recipe), plugins, run.folder, trust_code)
    recipe = run.recipe(overrides).model_copy(update={"plugins": plugins})  # Now with their keys checked.
    changed = differences(run.recipe(), recipe)
    if fixed := [key for key in changed if Mark.REEVALUABLE not in marks_of(Recipe, key)]:
        raise InputError(
            f"{listing(fixed)} cannot change after training. `fastood eval` takes eval.*, detector.*, "
            "plugins, the test and validation sets, data.ood_groups, data.keep_copies, data.source and new "
            "paths for moved files."
        )
    return recipe


def _evaluate_run(
    run: Run, recipe: Recipe, sources: Sources, trust_code: bool, fresh_thresholds: bool
) -> dict[str, Any]:
    with run.locked(), tuned_for_speed(recipe.runtime.threads):
        classifier, card = load_model(run.model_file, trust_code)
        record = run.record()
        imported = "imported" in record
        splits = open_splits(recipe, imported, card.preprocessing if imported else None, run)
        fingerprints = splits.files.fingerprints(Ranks())
        if imported:
            output_names(splits, len(card.classes), card.classes, f"The network of {run.folder}")
        else:
            _check_same_training_data(record["data"], fingerprints)
            if recipe.optim.keep == "auroc":
                _check_unseen(record["data"], fingerprints)
        state = method_state(run, classifier.head, used_scores(recipe))
        check_evaluable(recipe, splits, classifier, sources.device, method_state=state)
        warnings = data_warnings(splits)
        warnings = [*record.get("warnings", []), *warnings, *_other_test_files(record["data"], fingerprints)]
        changes = _detector_changes(run, recipe)
        foreign = imported and not recipe.model.zero_shot
        metrics = evaluate_into(
            run,
            recipe,
            splits,
            classifier,
            card.classes,
            sources,
            warnings,
            foreign=foreign,
            fresh_thresholds=fresh_thresholds,
        )
    for change in changes:
        note(change)
    return metrics


def _check_same_training_data(then: dict[str, str], now: dict[str, str]) -> None:
    """Another file would split differently, and thresholds would be fitted on trained images."""
    if other := [key for key in ("data.train", "data.outliers") if now.get(key) != then.get(key)]:
        raise InputError(
            f"{other[0]} is not the file that this run was trained with. Point {other[0]} at that one; "
            "for other outliers to set the domain threshold, use detector.calibration."
        )
    if "data.val" in then and "data.val" not in now:
        raise InputError(
            "This run was trained on all of data.train, so it needs data.val. Name a file for that."
        )


def _check_unseen(then: dict[str, str], now: dict[str, str]) -> None:
    choosers = {each for key, each in then.items() if key.startswith("data.val_ood.")}
    if seen := [key for key, each in now.items() if key.startswith("data.ood.") and each in choosers]:
        raise InputError(f"{seen[0]} chose this run's epoch, so it is no test of it. Leave it out.")


def _other_test_files(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{key} is not the file that this run began with, so its figures are of other images."
        for key in now
        if then.get(key, now[key]) != now[key] and key.startswith(("data.test", "data.ood.", "data.shifted."))
    ]


def _detector_changes(run: Run, recipe: Recipe) -> list[str]:
    """Each evaluation starts from the run's recipe, so it can undo the last one's overrides."""
    try:
        old = dict(run.metrics()["settings"]["detector"])
    except (InputError, KeyError, TypeError, ValueError, AttributeError):  # They may be missing or damaged.
        return []
    new = recipe.detector.model_dump(mode="json")
    changes = [f"detector.{key} from {old.get(key)} to {new[key]}" for key in new if old.get(key) != new[key]]
    return [f"The run's detector changes: {', '.join(changes)}."] if changes else []
