"""From OpenOOD's download and some checkpoints to its tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fastood.analysis.published import leaderboard
from fastood.analysis.results import Result
from fastood.analysis.study import study_of
from fastood.converters.openood import convert, left_out, plan_conversion
from fastood.converters.openood_lists import BENCHMARKS, Benchmark
from fastood.evaluation.importing import Imported, read_network, save_imported
from fastood.recipe.keys import flattened
from fastood.recipe.reading import apply_overrides
from fastood.recipe.schema import Recipe, import_plugins, used_scores
from fastood.reporting import openood_tables
from fastood.reporting.formats import write_paper_tables, write_study
from fastood.reporting.terminal import print_block
from fastood.runs.folder import Run
from fastood.runs.metrics import Metrics
from fastood.runs.start import card_for, open_splits
from fastood.scores.registry import needs_nudge, needs_perturbation, parts_of
from fastood.studies.openood.checkpoints import Checkpoint, find_checkpoints
from fastood.studies.openood.protocol import Protocol, check_overrides, choose_protocol
from fastood.studies.openood.tables import set_old_tables_aside
from fastood.system.errors import InputError, listing
from fastood.system.files import check_holds_only, write_bytes
from fastood.system.host import best_device
from fastood.system.preparation import Preparation, Preprocessing
from fastood.system.settings import absolute
from fastood.system.terminal import note


def run_openood(
    data: Path,
    source: str,
    benchmark_name: str,
    output: Path,
    *,
    scores: str | None,
    full_spectrum: bool,
    without: Sequence[str],
    betons: Path | None,
    key: str | None,
    overrides: Sequence[str],
    trust_code: bool,
) -> None:
    """All that can refuse the request comes before the conversion, which may take hours."""
    benchmark, output = BENCHMARKS[benchmark_name], absolute(output)
    betons = absolute(betons or output / "betons")
    check_overrides(overrides)
    import_plugins(apply_overrides({}, overrides))
    checkpoints = find_checkpoints(source, benchmark, trust_code)
    remedy = f"To convert nothing again, pass --betons {betons}"
    if transform := checkpoints[0].transform:
        benchmark, betons = benchmark.prepared_by(*transform), betons / "-".join(map(str, transform))
        steps = ", ".join(map(str, transform))
        note(f"As in OpenOOD, these weights get their own resize, crop and filter: {steps}.")
    method = flattened(apply_overrides(checkpoints[0].keys, overrides)).get("method.name", "")
    protocol = choose_protocol(benchmark, scores, method, left_out(benchmark, without), full_spectrum)
    if not any(output.glob("s*/run.json")):
        check_holds_only(output, ["s[0-9]*"])
    networks = []
    for checkpoint in checkpoints:
        own = checkpoint.keys | {"seed": checkpoint.seed, "output": str(output / f"s{checkpoint.seed}")}
        recipe = _without_dice_search(protocol.recipe(betons, own, overrides))
        network = _network(checkpoint, recipe, benchmark, key)
        network.check_may_use(Run(recipe.output), remedy)
        networks.append((recipe, network))
    room = partial(_feature_bytes, networks)
    convert(plan_conversion(data, benchmark, protocol.lists, betons, features=room))

    runs = []
    for number, (recipe, network) in enumerate(networks, 1):
        note(f"Checkpoint {number} of {len(networks)}: {network.source}")
        splits = open_splits(recipe, imported=True)
        network = network.with_card(preprocessing=splits.preprocessing)
        runs.append(Metrics.of(save_imported(recipe, splits, network, best_device(), anew=True)))

    set_old_tables_aside(output, [network.digest for _, network in networks])
    folders = [recipe.output for recipe, _ in networks]
    if others := sorted({each.parent for each in output.glob("s*/run.json")} - set(folders)):
        note(f"Warning: the tables leave out the earlier runs in {listing(others)}.")
    folder = output / ("fsood" if full_spectrum else "ood")
    for typed, score in protocol.scores.items():
        write_bytes(folder / f"{typed}.csv", openood_tables.csv_text(runs, score).encode())
    _print_tables(protocol, runs, None if full_spectrum else networks[0][0])
    study = study_of(list(map(Result, folders)), population=True)
    write_paper_tables(study, output / f"{folder.name}.tex")
    write_study(study, output / f"{folder.name}.html")
    note(f"Saved in {output}: {folder.name}/<score>.csv, {folder.name}.tex and {folder.name}.html.")


def _without_dice_search(recipe: Recipe) -> Recipe:
    """OpenOOD has no grid for DICE. Its percentile is 90, as ours is by default."""
    if "dice" not in parts_of(used_scores(recipe)) or not hasattr(recipe.eval, "dice_percentile"):
        return recipe
    grid = {"dice_percentile": (recipe.eval.dice_percentile,)} | recipe.eval.grid
    return recipe.model_copy(update={"eval": recipe.eval.model_copy(update={"grid": grid})})


def _network(checkpoint: Checkpoint, recipe: Recipe, benchmark: Benchmark, key: str | None) -> Imported:
    """Of its input only the size is known, since the images are not converted yet."""
    crop = benchmark.crop, benchmark.crop
    steps = Preprocessing(Preparation(), crop, crop, recipe.data.mean, recipe.data.std)
    card = card_for(recipe, checkpoint.classes, steps)
    card = replace(card, feature_length=checkpoint.feature_length or card.feature_length)
    network = read_network(checkpoint.source, card, key)
    if (outputs := network.classifier.head.out_features) != benchmark.classes:
        raise InputError(
            f"{network.source} has {outputs:,} classes, but {benchmark.name} has {benchmark.classes:,}. "
            "Choose another --benchmark."
        )
    return network


def _feature_bytes(networks: list[tuple[Recipe, Imported]], images: int) -> dict[Path, int]:
    """That each run will add to those that it has."""
    needs = {}
    for recipe, network in networks:
        scores, features = used_scores(recipe), Run(recipe.output).features
        rows = images * (1 + needs_perturbation(scores) + needs_nudge(scores))
        kept = sum(file.stat().st_size for file in features.glob("*.safetensors"))
        needs[features] = max(0, 4 * rows * network.classifier.head.in_features - kept)
    return needs


def _print_tables(protocol: Protocol, runs: list[Metrics], compared: Recipe | None) -> None:
    """The leaderboard's figures are those of the method that `compared` names."""
    scores, name = protocol.scores, protocol.benchmark.name
    theirs = {}
    for score in scores.values():
        if compared and (figures := leaderboard(name, compared.method.name, score)):
            theirs[score] = figures
    for metric in ("FPR@95", "AUROC"):
        print_block(openood_tables.table_by_set(runs, scores, metric))
    print_block(openood_tables.summary_table(runs, scores, theirs))
    if compared and theirs:
        print_block(
            f"Published figures are those of OpenOOD's leaderboard for {name}, from its own "
            f"{protocol.benchmark.network} trained as method.name={compared.method.name}."
        )
    warnings = [warning for run in runs for warning in run.warnings]
    if protocol.left_out:
        names = ", ".join(each.name for each in protocol.left_out)
        untuned = "" if runs[0].settings.eval.tune else " No setting was searched."
        warnings.append(
            f"Without {names} this is not OpenOOD's protocol, and a paper should say so.{untuned}"
        )
    for warning in dict.fromkeys(warnings):
        print_block(f"Warning: {warning}")
