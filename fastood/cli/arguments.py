"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped recipe such as cifar10/erm.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as optim.epochs=10."),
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
