"""`convert parquet` and `convert webdataset`, on files that `datasets` and `webdataset` write."""

import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pytest
import webdataset
from PIL import Image
from pyarrow.parquet import write_table

from fastood.beton.pictures import stored_image
from tests.converters.support import IMAGES, classes_of, png

NAMES = ["pear", "apple", "Fig"]
LABELS = [2, 0, 1, 1, 0, 2, 2, 1, 0, 0, 1, 2]
KINDS = ["parquet", "webdataset"]


def write_parquet(path, rows, labels=LABELS, **columns):
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)}
    content = {"image": [Image.fromarray(IMAGES[at]) for at in rows], "label": [labels[at] for at in rows]}
    features |= {name: datasets.ClassLabel(names=["x", "y"]) for name in columns}
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(content | columns, datasets.Features(features)).to_parquet(path, batch_size=3)


def write_tar(path, rows, labels=LABELS, key="{}", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "classnames.txt").write_text("\r\n".join(NAMES) + "\r\n", "utf-8-sig")
    with path.open("wb") as file, webdataset.TarWriter(file, **options) as writer:
        for at in rows:
            writer.write(
                {"__key__": key.format(at), "png": IMAGES[at], "cls": labels[at], "txt": "a caption"}
            )


def write_shards(kind, folder, split="train", labels=LABELS):
    """Their names sort wrongly as text."""
    for number, rows in ((2, range(5)), (10, range(5, 12))):
        if kind == "parquet":
            write_parquet(folder / f"{split}-{number}.parquet", rows, labels)
        else:
            write_tar(folder / f"{split}-{number}.tar", rows, labels)
    return folder


@pytest.fixture
def convert(converted):
    def call(kind, source, *options):
        beton = converted(kind, source, *options)
        pixels = np.stack([stored_image(beton, at) for at in range(len(beton.labels))])
        return pixels, classes_of(beton), beton

    return call


@pytest.mark.parametrize("kind", KINDS)
def test_rows_keep_their_order_pixels_and_classes(convert, tmp_path, kind):
    pixels, classes, beton = convert(kind, write_shards(kind, tmp_path / "in"))
    assert (pixels == IMAGES).all() and classes == [NAMES[label] for label in LABELS]
    assert list(beton.catalog.classes) == NAMES


@pytest.mark.parametrize("kind", KINDS)
def test_minus_one_is_no_label(convert, tmp_path, kind):
    assert not convert(kind, write_shards(kind, tmp_path / "a", labels=[-1] * 12))[2].catalog.classes
    assert convert(kind, write_shards(kind, tmp_path / "b", labels=[-1, 1] * 6))[1] == [None, "apple"] * 6


@pytest.mark.parametrize("kind", KINDS)
def test_the_options_of_a_folder(convert, tmp_path, kind):
    (tmp_path / "tree.csv").write_text("family,class\nrose,pear\nmulberry,Fig\n")
    options = "--exclude", "apple", "--sample", 5, "--seed", 3, "--hierarchy", tmp_path / "tree.csv"
    pixels, classes, beton = convert(kind, write_shards(kind, tmp_path / "in"), *options)
    rows = np.flatnonzero(np.array(LABELS) != 1)[np.sort(np.random.RandomState(3).permutation(8)[:5])]
    assert (pixels == IMAGES[rows]).all() and classes == [NAMES[LABELS[at]] for at in rows]
    assert beton.catalog.levels == ("family", "class")
    assert convert(kind, tmp_path / "in", "--size", 8, "--jpeg", 90, "--group-copies")[0].shape[1] == 8


@pytest.mark.parametrize("kind", KINDS)
def test_splits_are_never_mixed(cli, convert, tmp_path, kind):
    write_shards(kind, write_shards(kind, tmp_path / "in"), "validation", [0] * 12)
    outcome = cli("convert", kind, tmp_path / "in", tmp_path / "out.beton")
    assert outcome.status == 2 and "'train', 'validation'" in outcome.err and "--split" in outcome.err
    assert convert(kind, tmp_path / "in", "--split", "val")[1] == ["pear"] * 12


@pytest.mark.parametrize("kind", KINDS)
def test_a_shard_that_is_cut_anywhere_is_named_and_nothing_is_written(cli, tmp_path, kind):
    shard = next(write_shards(kind, tmp_path / "in").glob("train-10.*"))
    whole = shard.read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")), 256 if kind == "parquet" else 1280):
        shard.write_bytes(whole[:length])
        outcome = cli("convert", kind, tmp_path / "in", tmp_path / "out.beton", "--skip-bad")
        assert outcome.status == 2 and f"{shard} is cut short" in outcome.err
    assert not (tmp_path / "out.beton").exists()


def test_columns_are_chosen_or_asked_for(cli, convert, tmp_path):
    write_parquet(file := tmp_path / "a.parquet", range(2), coarse=[1, 0])
    assert convert("parquet", file)[1] == ["Fig", "pear"]
    assert convert("parquet", file, "--label", "coarse")[1] == ["y", "x"]
    assert "Did you mean 'coarse'" in cli("convert", "parquet", file, "o.beton", "--label", "corse").err
    images = list(map(png, IMAGES[:3]))
    write_table(pa.table({"a": images, "b": images[::-1], "kind": [10.0, None, 9.0], "box": [[1]] * 3}), file)
    assert "Choose one with --image" in cli("convert", "parquet", file, "o.beton").err
    assert "not one class a row" in cli("convert", "parquet", file, "o.beton", "--image=a", "--label=box").err
    pixels, classes, beton = convert("parquet", file, "--image", "b", "--label", "kind")
    assert (pixels == IMAGES[2::-1]).all() and classes == ["10", None, "9"]
    assert list(beton.catalog.classes) == ["9", "10"]


def test_a_broken_image_is_named_by_its_shard_and_row(cli, convert, tmp_path):
    (tmp_path / "own.png").write_bytes(png(IMAGES[1]))
    cells = [{"bytes": png(IMAGES[0]), "path": None}, None, {"bytes": None, "path": "own.png"}]
    write_table(pa.table({"image": cells, "label": ["cat", "dog", "cat"]}), file := tmp_path / "a.parquet")
    assert "Cannot use a.parquet/1" in cli("convert", "parquet", file, tmp_path / "out.beton").err
    pixels, classes, _ = convert("parquet", file, "--skip-bad")
    assert (pixels == IMAGES[:2]).all() and classes == ["cat", "cat"]


@pytest.mark.parametrize("form", ["USTAR_FORMAT", "GNU_FORMAT", "PAX_FORMAT"])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_every_form_of_tar_gives_the_names_that_tarfile_reads(convert, tmp_path, form, name):
    key = "long.folder" * 9 + "/\N{GREEK SMALL LETTER ALPHA}{}"
    write_tar(tmp_path / name, range(3), key=key, format=form, compress=name.endswith("gz"))
    pixels, _, beton = convert("webdataset", tmp_path / name)
    with tarfile.open(tmp_path / name) as archive:
        names = [f"{name}/{each}" for each in archive.getnames() if each.endswith(".png")]
    assert (pixels == IMAGES[:3]).all() and list(map(beton.catalog.provenance.name, range(3))) == names


def test_labels_in_json_masks_and_litter(convert, tmp_path):
    with (tmp_path / "a.tar").open("wb") as file, webdataset.TarWriter(file) as writer:
        writer.write({"__key__": "README", "md": b"Words."})
        for at, label in enumerate(["cat", "dog"]):
            writer.write({"__key__": f"._{at}", "png": b"A Mac's."})
            writer.write(
                {"__key__": str(at), "mask.png": IMAGES[9], "png": IMAGES[at], "json": {"label": label}}
            )
    pixels, classes, _ = convert("webdataset", tmp_path / "a.tar")
    assert (pixels == IMAGES[:2]).all() and classes == ["cat", "dog"]
