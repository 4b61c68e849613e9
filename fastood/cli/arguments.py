"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

ImageColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="Take the images from this column.")]
LabelColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="Take the classes from this column.")]
GroupColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Images with one value in this column stay together in every split."),
]


def overrides_like(example: str) -> Any:
    return typer.Argument(metavar="[KEY=VALUE]...", help=f"Settings to change, such as {example}.")


RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped recipe such as cifar10/erm.")
]
Overrides = Annotated[list[str] | None, overrides_like("optim.epochs=10")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="List broken images and leave them out.")]
ValueRange = Annotated[
    tuple[float, float] | None,
    typer.Option(
        "--range",
        metavar="LOW HIGH",
        help="The values that are black and white in images of over 8 bits. By default they are measured.",
    ),
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the model.factory and plugins that a run names.")
]
DataRoot = Annotated[
    Path, typer.Argument(metavar="DATA_ROOT", help="OpenOOD's data folder, which holds benchmark_imglist/.")
]
BenchmarkName = Annotated[
    Literal["cifar10", "cifar100", "imagenet200", "imagenet"], typer.Option(help="The known classes.")
]
Without = Annotated[
    list[str] | None, typer.Option(metavar="SET,SET", help="Go on without these sets, such as places365.")
]
