"""The `fastood` command. Commands import what they need when they run, so that help is instant."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from fastood import __version__
from fastood.cli import convert, detector, imported, studies
from fastood.cli.arguments import Overrides, RecipeName, TrustCode, overrides_like
from fastood.cli.exits import short_errors
from fastood.cli.imports import importing
from fastood.system.errors import InputError
from fastood.system.linux import own_process
from fastood.system.sharing import ask_for_short_turns, brief_spinning

app = typer.Typer(
    help="Train image classifiers that know when an image is none of their classes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(convert.app, name="convert")
for command in (
    detector.build,
    detector.predict,
    detector.scan,
    detector.compare,
    detector.calibrate,
    detector.serve,
    detector.export,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fastood {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="The beton to describe.")],
    verify: Annotated[bool, typer.Option("--verify", help="Check every byte against the checksums.")] = False,
) -> None:
    """Show a beton's classes, counts, hierarchy and sizes."""
    from fastood.beton.reader import Beton
    from fastood.reporting.inspection import print_beton

    beton = Beton(file)
    if verify and beton.version is None:
        raise InputError(f"{file} has no catalog, so no checksums to verify. Run without --verify.")
    if verify:
        beton.verify()
    print_beton(beton, verified=verify)


@app.command()
def train(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Train, then evaluate. The same command resumes a run that was stopped."""
    from fastood.recipe import Recipe

    settings = Recipe.from_yaml(recipe, overrides or [])

    with importing():
        from fastood.reporting.summary import print_metrics
        from fastood.system.ranks import leave_job
        from fastood.training.fit import fit

    print_metrics(fit(settings), settings.output)
    leave_job()


@app.command("eval")
def evaluate(
    run: Annotated[
        Path, typer.Argument(metavar="RUN_OR_PARENT", help="A run, or a folder with runs below it.")
    ],
    overrides: Annotated[list[str] | None, overrides_like("eval.scores=[msp,knn]")] = None,
    trust_code: TrustCode = False,
    fresh_thresholds: Annotated[
        bool, typer.Option("--fresh-thresholds", help="Give up what `fastood calibrate` has set.")
    ] = False,
) -> None:
    """Evaluate runs again, replacing their scores and metrics. A calibration is kept.

    It takes the keys eval.*, detector.* and plugins, the test and validation sets, data.ood_groups,
    data.keep_copies, data.source, and new paths for moved files. data.root=DIR moves all below it.
    """
    with importing():
        from fastood.evaluation.reevaluate import evaluate_runs
        from fastood.reporting.summary import print_metrics

    for metrics in evaluate_runs(run, overrides or [], trust_code, fresh_thresholds):
        print_metrics(metrics, run)


@app.command()
def bench(
    recipe: RecipeName, overrides: Annotated[list[str] | None, overrides_like("data.source=streamed")] = None
) -> None:
    """Time a recipe's loader, model and real step, and say which limits it. Writes nothing."""
    from fastood.recipe import Recipe

    settings = Recipe.from_yaml(recipe, overrides or [])

    with importing():
        from fastood.training.bench import print_bench

    print_bench(settings)


@app.command()
def demo(
    output: Annotated[Path, typer.Option(help="The folder for the demo's data and runs.")] = Path(
        "fastood-demo"
    ),
) -> None:
    """Train three methods on Fashion-MNIST and compare them. Needs no GPU."""
    with importing():
        from fastood.cli.demo import run_demo

    run_demo(output)


app.command("import")(imported.import_weights)
app.command()(imported.openood)
app.command()(studies.sweep)
app.command()(studies.report)
app.command()(studies.reproduce)


def main() -> None:
    atexit.register(gc.freeze)  # Or the interpreter would spend a second on torch's objects as it ends.
    ask_for_short_turns()
    with own_process(), brief_spinning(), short_errors():
        app()
