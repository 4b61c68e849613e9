"""The commands that take weights that were trained elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from fastood.cli.arguments import BenchmarkName, DataRoot, RecipeName, TrustCode, Without, overrides_like
from fastood.cli.imports import importing

Key = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Which weights, in a file that has several, such as model_ema."),
]


def import_weights(
    checkpoint: Annotated[
        str,
        typer.Argument(
            metavar="CHECKPOINT",
            help="A .pt, .ckpt or .safetensors file, a timm model's name, or hf:NAME with model.zero_shot.",
        ),
    ],
    recipe: RecipeName,
    overrides: Annotated[list[str] | None, overrides_like("model.name=resnet18")] = None,
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each logit's class, one a line.  [default: the data's order]"),
    ] = None,
    key: Key = None,
) -> None:
    """Make a finished, evaluated run of weights that were trained elsewhere."""
    from fastood.converters.imglist import list_lines
    from fastood.recipe.schema import imported_recipe

    settings = imported_recipe(recipe, overrides or [])
    names = [name for _, name in list_lines(classes)] if classes else None

    with importing():
        from fastood.evaluation.importing import import_checkpoint
        from fastood.reporting.summary import print_metrics

    print_metrics(import_checkpoint(checkpoint, settings, names, key), settings.output)


def openood(
    data: DataRoot,
    checkpoints: Annotated[
        str,
        typer.Argument(
            metavar="CHECKPOINTS",
            help="A file, a folder of s0/best.ckpt, s1/..., fastood runs, or a timm model's name.",
        ),
    ],
    benchmark: BenchmarkName,
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables and the runs.")],
    overrides: Annotated[list[str] | None, overrides_like("model.name=resnet50")] = None,
    scores: Annotated[
        str | None,
        typer.Option(metavar="msp,ebo", help="OpenOOD's names or ours.  [default: 15 that need one pass]"),
    ] = None,
    full_spectrum: Annotated[
        bool, typer.Option("--full-spectrum", help="Count the shifted sets among the known images.")
    ] = False,
    without: Without = None,
    betons: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the converted sets are kept.  [default: betons in --output]"),
    ] = None,
    key: Key = None,
    trust_code: TrustCode = False,
) -> None:
    """Give OpenOOD v1.5's table for some checkpoints, beside its published figures."""
    with importing():
        from fastood.studies.openood.command import run_openood

    run_openood(
        data,
        checkpoints,
        benchmark,
        output,
        scores=scores,
        full_spectrum=full_spectrum,
        without=without or [],
        betons=betons,
        key=key,
        overrides=overrides or [],
        trust_code=trust_code,
    )
