"""`fastood convert`: one command for each source layout."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fastood.cli.arguments import (
    BenchmarkName,
    DataRoot,
    GroupColumn,
    ImageColumn,
    LabelColumn,
    SkipBad,
    ValueRange,
    Without,
)
from fastood.system.errors import InputError
from fastood.system.extras import needing_extra
from fastood.system.preparation import Preparation

if TYPE_CHECKING:
    from fastood.converters.writer import ImageSet

# TernaryMixOE's size. Raw, an image of it would take 786 kB.
PHOTO_SIZE = 512
PHOTO_QUALITY = 90
WEBDATASET_HELP = (
    "Convert WebDataset's tar shards, in their order. A sample's suffixes and JSON keys are its columns."
)

app = typer.Typer(help="Turn images into a beton.", no_args_is_help=True, rich_markup_mode=None)


def _folder_for_splits(path: Path) -> Path:
    if path.is_file() or (path.suffix == ".beton" and not path.is_dir()):
        raise InputError(f"{path} names a file, but this command writes one for each split. Name a folder.")
    return path


Output = Annotated[Path, typer.Argument(metavar="OUT.beton", help="The file to write.")]
OutputFolder = Annotated[
    Path,
    typer.Argument(metavar="OUT_DIR", callback=_folder_for_splits, help="The folder for <split>.beton."),
]
Size = Annotated[
    int | None,
    typer.Option(
        min=1, max=4096, metavar="N", help="Store N x N pixels; with --fit keep, a shorter side of at most N."
    ),
]
SquareSize = Annotated[int, typer.Option(min=1, max=4096, metavar="N", help="Store N x N pixels.")]
Fit = Annotated[
    Literal["stretch", "crop", "whole", "keep"],
    typer.Option(help="Stretch to a square, take the central one, pad to one, or keep each image's shape."),
]
Jpeg = Annotated[
    int | None,
    typer.Option(min=1, max=100, metavar="QUALITY", help="Store JPEGs of this quality, and not raw pixels."),
]
PhotoJpeg = Annotated[
    int | None,
    typer.Option(min=1, max=100, metavar="QUALITY", help=f"The JPEGs' quality.  [default: {PHOTO_QUALITY}]"),
]
Hierarchy = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE.csv", help="A table that sorts the classes into groups, coarsest level first."
    ),
]
GroupCopies = Annotated[
    bool,
    typer.Option(
        "--group-copies", help="Count near duplicates now, and record them. A run finds them anyway."
    ),
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="CLASS", help="Leave out this class. May be repeated.")
]
SampleSize = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take N images at random.")]
Split = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Take this split, such as train. train+val takes two, and all every one."
    ),
]
Unlabelled = Annotated[bool, typer.Option("--unlabelled", help="Store no labels, whatever the source has.")]
Raw = Annotated[bool, typer.Option("--raw", help="Store raw pixels and not JPEGs.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The seed of the random draw.")]


@app.command()
def folder(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="SRC/<class>/**/<image>, or only images.")],
    output: Output,
    size: Size = None,
    fit: Fit = "stretch",
    value_range: ValueRange = None,
    jpeg: Jpeg = None,
    hierarchy: Hierarchy = None,
    exclude: Exclude = None,
    sample: SampleSize = None,
    seed: Seed = 0,
    group_copies: GroupCopies = False,
    skip_bad: SkipBad = False,
) -> None:
    """Convert a folder with one subfolder for each class, or a folder of unlabelled images."""
    from fastood.converters.folder import folder_images

    images = folder_images(source, hierarchy, exclude or [], sample, seed)
    _write_own(images, output, Preparation(size, fit, range=value_range), jpeg, skip_bad, group_copies)


@app.command()
def array(
    source: Annotated[
        Path, typer.Argument(metavar="IMAGES.npy", help="uint8 pixels [N, H, W, 3], or greys [N, H, W].")
    ],
    output: Output,
    labels: Annotated[
        Path | None, typer.Option(metavar="LABELS.npy", help="A number or a name for each image.")
    ] = None,
    size: Size = None,
    fit: Fit = "stretch",
    jpeg: Jpeg = None,
    hierarchy: Hierarchy = None,
    group_copies: GroupCopies = False,
) -> None:
    """Convert the images of a NumPy file, in their order."""
    from fastood.converters.arrays import array_images
    from fastood.converters.workers import Workers
    from fastood.converters.writer import note_cropping, write_beton

    images, preparation = array_images(source, labels, hierarchy), Preparation(size, fit)
    # To copy pixels takes less time than to send them to a worker.
    workers = None if size or jpeg or group_copies else Workers(1)
    elongated = write_beton(
        images, output, preparation, jpeg, workers=workers, remedy="Correct it.", near_duplicates=group_copies
    )
    note_cropping(elongated, preparation)


@app.command()
def table(
    labels: Annotated[
        Path, typer.Argument(metavar="TABLE.csv", help="Columns file and class, and perhaps group and split.")
    ],
    output: Output,
    root: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where the file names start.  [default: the table's]"),
    ] = None,
    image: ImageColumn = None,
    label: LabelColumn = None,
    group: GroupColumn = None,
    unlabelled: Unlabelled = False,
    split: Split = None,
    size: Size = None,
    fit: Fit = "stretch",
    value_range: ValueRange = None,
    jpeg: Jpeg = None,
    hierarchy: Hierarchy = None,
    group_copies: GroupCopies = False,
    skip_bad: SkipBad = False,
) -> None:
    """Convert the images of a table of labels, in its order."""
    from fastood.converters.columns import Columns
    from fastood.converters.table import table_split

    columns = Columns(image, label, group, unlabelled)
    images = table_split(labels, root or labels.parent, columns, split, hierarchy)
    _write_own(images, output, Preparation(size, fit, range=value_range), jpeg, skip_bad, group_copies)


@app.command("webdataset", help=WEBDATASET_HELP)
@app.command("parquet", help="Convert Parquet shards, as the Hugging Face hub has them, in their order.")
def shards(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="FILE_OR_FOLDER", help="A shard, or a folder of them.")],
    output: Output,
    image: ImageColumn = None,
    label: LabelColumn = None,
    group: GroupColumn = None,
    unlabelled: Unlabelled = False,
    split: Split = None,
    size: Size = None,
    fit: Fit = "stretch",
    value_range: ValueRange = None,
    jpeg: Jpeg = None,
    hierarchy: Hierarchy = None,
    exclude: Exclude = None,
    sample: SampleSize = None,
    seed: Seed = 0,
    group_copies: GroupCopies = False,
    skip_bad: SkipBad = False,
) -> None:
    from fastood.converters.columns import Columns
    from fastood.converters.shards import Choice

    if context.info_name == "parquet":
        with needing_extra("parquet", "Reading Parquet"):
            from fastood.converters.parquet import parquet_images as read
    else:
        from fastood.converters.webdataset import webdataset_images as read

    columns = Columns(image, label, group, unlabelled)
    images = read(source, columns, Choice(split, hierarchy, exclude or [], sample, seed))
    _write_own(images, output, Preparation(size, fit, range=value_range), jpeg, skip_bad, group_copies)


@app.command()
def noise(
    kind: Annotated[Literal["gaussian", "uniform"], typer.Argument(help="N(0.5, 1) clipped, or U(0, 1).")],
    output: Output,
    size: SquareSize = 32,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many images to make.")] = 10_000,
    seed: Seed = 0,
) -> None:
    """Make a set of noise images."""
    from fastood.converters.noise import noise_images
    from fastood.converters.writer import write_beton

    write_beton(noise_images(kind, size, count, seed), output)


@app.command()
def aircraft(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The folder that holds data/.")],
    output: OutputFolder,
    size: SquareSize = PHOTO_SIZE,
    jpeg: PhotoJpeg = None,
    raw: Raw = False,
    skip_bad: SkipBad = False,
) -> None:
    """Convert FGVC-Aircraft, without its banners, to trainval.beton and test.beton."""
    from fastood.converters.aircraft import BANNER_PIXELS, aircraft_images

    quality = _photo_quality(jpeg, raw)
    preparation = Preparation(size, trim_bottom=BANNER_PIXELS)
    _write_splits(aircraft_images(source), output, preparation, quality, skip_bad)


@app.command()
def ships(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The folder that holds VOC_Format/.")],
    output: OutputFolder,
    size: SquareSize = PHOTO_SIZE,
    margin: Annotated[
        int, typer.Option(min=0, max=4096, metavar="PIXELS", help="How much to keep on each side of a box.")
    ] = 8,
    jpeg: PhotoJpeg = None,
    raw: Raw = False,
    skip_bad: SkipBad = False,
) -> None:
    """Convert ShipRSImageNet, one crop for each ship, to train.beton and val.beton."""
    from fastood.converters.ships import ship_images

    quality = _photo_quality(jpeg, raw)
    _write_splits(ship_images(source, margin, skip_bad), output, Preparation(size), quality, skip_bad)


@app.command()
def groceries(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The folder that holds dataset/.")],
    output: OutputFolder,
    size: SquareSize = 128,
    jpeg: Jpeg = None,
    skip_bad: SkipBad = False,
) -> None:
    """Convert the Grocery Store Dataset, as central squares, to train.beton, val.beton and test.beton."""
    from fastood.converters.groceries import grocery_images

    _write_splits(grocery_images(source), output, Preparation(size, "crop"), jpeg, skip_bad)


@app.command()
def torchvision(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="cifar10, cifar100, svhn, mnist, fashion-mnist, dtd, places365, lsun or stanford-cars.",
        ),
    ],
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The folder that torchvision calls root.")],
    output: OutputFolder,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Convert this split and not the usual ones. May be repeated."),
    ] = None,
    download: Annotated[bool, typer.Option("--download", help="Fetch the set if SRC lacks it.")] = False,
    size: Size = None,
    fit: Fit = "stretch",
    jpeg: Jpeg = None,
    skip_bad: SkipBad = False,
) -> None:
    """Convert a set that torchvision knows, to one beton for each split."""
    from fastood.converters.torchvision_sets import torchvision_images

    sets = torchvision_images(name, source, split or [], download)
    _write_splits(sets, output, Preparation(size, fit), jpeg, skip_bad)


@app.command()
def tinyimagenet(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The tiny-imagenet-200 folder.")],
    output: OutputFolder,
    size: SquareSize = 32,
    jpeg: Jpeg = None,
    skip_bad: SkipBad = False,
) -> None:
    """Convert TinyImageNet to train.beton and, from its validation images, test.beton."""
    from fastood.converters.tinyimagenet import tinyimagenet_images

    _write_splits(tinyimagenet_images(source), output, Preparation(size), jpeg, skip_bad)


@app.command()
def imglist(
    image_list: Annotated[
        Path, typer.Argument(metavar="LIST.txt", help="Lines of `path label`; -1 is unlabelled.")
    ],
    source: Annotated[Path, typer.Argument(metavar="SRC", help="The folder at which the paths start.")],
    output: Output,
    size: Size = None,
    fit: Fit = "stretch",
    value_range: ValueRange = None,
    jpeg: Jpeg = None,
    skip_bad: SkipBad = False,
) -> None:
    """Convert the images of a list in OpenOOD's format."""
    from fastood.converters.imglist import imglist_images
    from fastood.converters.writer import write_beton

    images = imglist_images(image_list, source)
    write_beton(images, output, Preparation(size, fit, range=value_range), jpeg, skip_bad)


@app.command()
def openood(data: DataRoot, output: OutputFolder, benchmark: BenchmarkName, without: Without = None) -> None:
    """Convert one of OpenOOD's benchmarks, a beton for each list, with OpenOOD's decoding and resizing."""
    from fastood.converters.openood import convert_benchmark

    convert_benchmark(data, benchmark, output, without or [])


def _photo_quality(jpeg: int | None, raw: bool) -> int | None:
    if raw and jpeg is not None:
        raise InputError("--raw and --jpeg are two ways to store the images. Pass only one.")
    return None if raw else jpeg or PHOTO_QUALITY


def _write_splits(
    sets: "dict[str, ImageSet]", folder: Path, preparation: Preparation, jpeg: int | None, skip_bad: bool
) -> None:
    from fastood.converters.writer import write_beton

    for split, images in sets.items():
        write_beton(images, folder / f"{split}.beton", preparation, jpeg, skip_bad)


def _write_own(
    images: "ImageSet", path: Path, preparation: Preparation, jpeg: int | None, skip_bad: bool, copies: bool
) -> None:
    from fastood.converters.writer import note_cropping, write_beton

    note_cropping(write_beton(images, path, preparation, jpeg, skip_bad, near_duplicates=copies), preparation)
