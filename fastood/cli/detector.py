"""The commands that make a detector and put it to work."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from fastood.cli.arguments import (
    GroupColumn,
    ImageColumn,
    LabelColumn,
    RunFolder,
    SkipBad,
    TrustCode,
    ValueRange,
    overrides_like,
)
from fastood.cli.imports import importing
from fastood.system.errors import InputError
from fastood.system.extras import needing_extra

Unrelated = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Images of other things altogether, to set the domain gate with."),
]


def build(
    photos: Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder with a folder for each class.")],
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder to make the detector in.")],
    overrides: Annotated[list[str] | None, overrides_like("detector.accept=0.9")] = None,
    size: Annotated[
        int | None,
        typer.Option(
            min=16, max=1024, metavar="N", help="The shorter side of the network's input; 224 by default."
        ),
    ] = None,
    fit: Annotated[
        Literal["stretch", "crop", "whole"] | None,
        typer.Option(
            help="See each whole image at about its shape (default), its central square, or it padded."
        ),
    ] = None,
    value_range: ValueRange = None,
    earlier: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="OLD_RUN",
            help="Take over an earlier run's settings, labels, split and features.",
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE.csv", help="Take the classes from a table with the columns file and class."
        ),
    ] = None,
    image: ImageColumn = None,
    label: LabelColumn = None,
    group: GroupColumn = None,
    unrelated: Unrelated = None,
    novel: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Examples of new kinds, to choose the score with.")
    ] = None,
    hierarchy: Annotated[
        Path | None, typer.Option(metavar="TABLE.csv", help="A table that sorts the classes into groups.")
    ] = None,
    skip_bad: SkipBad = False,
) -> None:
    """Make a detector from your photographs, and report how well it works."""
    with importing():
        from fastood.converters.columns import Columns
        from fastood.detector.building.build import build_run
        from fastood.detector.building.options import Options
        from fastood.reporting.summary import print_detector
        from fastood.system.terminal import note

    options = Options(
        photos=photos,
        output=run,
        size=size,
        fit=fit,
        range=value_range,
        earlier=earlier,
        labels=labels,
        columns=Columns(image, label, group),
        unrelated=unrelated,
        novel=novel,
        hierarchy=hierarchy,
        overrides=overrides or [],
        skip_bad=skip_bad,
    )
    print_detector(build_run(options), run)
    note(f"See {run / 'report.html'}. To judge images: fastood predict {shlex.quote(str(run))} FOLDER")


def predict(
    run: RunFolder,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...", help="Image files, or folders of them.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each image.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
) -> None:
    """Give each image's class, scores and verdict: known, semantic_ood or true_ood."""
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")

    with importing():
        from fastood.detector.detector import Detector
        from fastood.detector.printing import print_answers

    style = "json" if as_json else "csv" if as_csv else "table"
    print_answers(Detector.load(run, trust_code=trust_code), images, style, skip_bad)


def scan(
    run: RunFolder,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Fresh images, such as a day's.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the page and the groups.")],
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
) -> None:
    """Say what a folder holds as a whole: nothing unusual, a new kind, or a shift of everything."""
    with importing():
        from fastood.detector.detector import Detector
        from fastood.detector.scanning.page import print_scan
        from fastood.system.terminal import note

    print_scan(Detector.load(run, trust_code=trust_code).scan(folder, output, skip_bad=skip_bad), output)
    note(f"See {output / 'index.html'}.")


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD_RUN", help="The folder of a finished run.")],
    new: Annotated[Path, typer.Argument(metavar="NEW_RUN", help="The folder of the run to compare it with.")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder with a folder for each class.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page, with pictures.")
    ] = None,
    skip_bad: SkipBad = False,
    trust_code: TrustCode = False,
) -> None:
    """Judge two detectors on one labelled folder, and show the images whose answers changed."""
    if output and output.suffix.lower() != ".html":
        raise InputError(f"{output} should end in .html.")

    with importing():
        from fastood.detector.comparing.compare import compare as compare_runs

    compare_runs(old, new, folder, output, skip_bad, trust_code)


def serve(
    run: RunFolder,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 is every one.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 takes a free one.")
    ] = 8000,
    max_bytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest request body, in bytes.")
    ] = 50_000_000,
    max_pixels: Annotated[
        int, typer.Option(min=1, max=150_000_000, metavar="N", help="The most pixels in one image.")
    ] = 150_000_000,
    max_waiting: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most requests that may wait for an answer.")
    ] = 128,
    show_known: Annotated[
        bool, typer.Option("--show-known", help="Show known images and their names to other machines too.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Answer over HTTP as predict does, and show a page to try it on."""
    with importing(), needing_extra("serve", "Serving"):
        from fastood.detector.serving.app import Limits
        from fastood.detector.serving.server import serve as serve_run

    serve_run(run, host, port, Limits(max_bytes, max_pixels, max_waiting), show_known, trust_code)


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
    with importing():
        from fastood.detector.calibrate import calibrate as calibrate_run
        from fastood.detector.detector import Detector
        from fastood.reporting.summary import print_detector

    loaded = partial(Detector.load, run, trust_code=trust_code)
    print_detector(calibrate_run(run, known, unrelated, accept, skip_bad, loaded), run)


def export(
    run: RunFolder,
    output: Annotated[Path, typer.Argument(metavar="OUT", help="A .onnx or .safetensors file to write.")],
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the network, and set the thresholds again.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write a detector as one ONNX file, or its network's weights for timm, torchvision or transformers."""
    with importing():
        from fastood.detector.detector import Detector
        from fastood.runs.export_weights import SUFFIX, export_weights

    if output.suffix.lower() == SUFFIX:  # The weights need none of the scores' plug-ins.
        export_weights(run, output, int8, trust_code)
    else:
        Detector.load(run, "cpu", trust_code=trust_code).export(output, int8=int8)
