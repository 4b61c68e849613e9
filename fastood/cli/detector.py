"""The commands that make a detector and put it to work."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from fastood.cli.arguments import RunFolder, SkipBad, TrustCode, overrides_like
from fastood.system.errors import InputError

Unrelated = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Images of other things altogether, to set the domain gate with."),
]


def build(
    photos: Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder with a folder for each class.")],
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder to make the detector in.")],
    overrides: Annotated[list[str] | None, overrides_like("detector.accept=0.9")] = None,
    size: Annotated[
        int, typer.Option(min=16, max=1024, metavar="N", help="The network sees N x N pixels.")
    ] = 224,
    fit: Annotated[
        Literal["crop", "whole"], typer.Option(help="Take each image's central square, or pad it to one.")
    ] = "crop",
    labels: Annotated[
        Path | None,
        typer.Option(metavar="TABLE.csv", help="Columns file and class, and perhaps group and split."),
    ] = None,
    unrelated: Unrelated = None,
    novel: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Examples of new kinds, to choose the score with.")
    ] = None,
    hierarchy: Annotated[
        Path | None, typer.Option(metavar="TABLE.csv", help="The class tree, for data.holdout.")
    ] = None,
    skip_bad: SkipBad = False,
) -> None:
    """Make a detector from your photographs: convert, split, train, set both gates and report."""
    from fastood.reporting.summary import print_detector
    from fastood.system.terminal import note
    from fastood.workflows.build import Folders
    from fastood.workflows.build import build as build_run

    folders = Folders(photos, unrelated, novel, hierarchy, labels)
    print_detector(build_run(folders, run, size, overrides or [], skip_bad, whole=fit == "whole"), run)
    note(f"See {run / 'report.html'}. To judge images: fastood predict {shlex.quote(str(run))} FOLDER")


def predict(
    run: RunFolder,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are searched.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each image.")] = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
) -> None:
    """Give each image's class, scores and verdict: known, semantic_ood or true_ood."""
    from fastood.reporting.summary import print_predictions
    from fastood.workflows.predict import Detector

    answers = Detector.load(run, trust_code=trust_code).predict(images, skip_bad=skip_bad)
    if not (judged := [each for each in answers if "error" not in each]):
        raise InputError("None of the images can be used.")
    print_predictions(judged, as_json)


def calibrate(
    run: RunFolder,
    known: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Images of the known classes that were not trained on."),
    ] = None,
    unrelated: Unrelated = None,
    accept: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of known images to accept, such as 0.9.")
    ] = None,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
) -> None:
    """Set a run's thresholds anew. It needs only the run's folder."""
    from fastood.reporting.summary import print_detector
    from fastood.workflows.calibrate import calibrate as calibrate_run

    print_detector(calibrate_run(run, known, unrelated, accept, skip_bad, trust_code), run)


def export(
    run: RunFolder,
    output: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    trust_code: TrustCode = False,
) -> None:
    """Write a detector as one ONNX file, which needs neither fastood nor torch."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output} should end in .onnx.")

    from fastood.system.terminal import note
    from fastood.workflows.export import export_onnx
    from fastood.workflows.predict import Detector

    export_onnx(Detector.load(run, "cpu", trust_code=trust_code), output)
    note(f"Wrote {output}: {output.stat().st_size / 1e6:,.1f} MB, checked against the detector.")
