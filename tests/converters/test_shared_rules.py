"""Tables, Parquet files and tars agree on labels, groups and splits."""

import csv
import json

import pytest

from fastood.beton.reader import Beton
from tests.converters.support import PNGS, classes_of, put, put_images, put_parquet, tar


@pytest.fixture(params=["table", "parquet", "webdataset"])
def source(request, tmp_path):
    """Write columns in one of the formats, and give its command and file."""

    def write(**columns):
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        names = [f"{at}.png" for at in range(len(rows))]
        if request.param == "parquet":
            return "parquet", put_parquet(tmp_path / "a.parquet", **columns)
        if request.param == "webdataset":
            members = []
            for at, row in enumerate(rows):
                members += [(names[at], PNGS[at]), (f"{at}.json", json.dumps(row))]
            return "webdataset", put(tmp_path / "a.tar", tar(members))
        put_images(tmp_path, names)
        with (tmp_path / "a.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["file", *columns])
            writer.writerows([name, *row.values()] for name, row in zip(names, rows, strict=True))
        return "table", tmp_path / "a.csv"

    return write


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, -1, 1],
        [0.0, 1.0, -1.0, 1.0],
        [0.0, 1.0, float("nan"), 1.0],
        [0, 1, None, 1],
        ["0", "1.0", "-1", "1"],
        ["0.00", "1", "NA", "1,0"],
        ["0.000e+00", "1.000e+00", "\N{MINUS SIGN}1", "1"],
        ["tensor(0)", "tensor([1])", "tensor(-1)", "[1]"],
    ],
)
def test_a_number_has_one_meaning_however_it_is_written(converted, source, labels):
    assert classes_of(converted(*source(label=labels))) == ["0", "1", None, "1"]


def test_names_that_resemble_numbers_or_gaps_stay(converted, source):
    labels = ["007", "1.10", "1.1", "None", "Na", "[red]", "A", "a"]
    assert classes_of(converted(*source(label=labels))) == labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([-1, 1, 1, -1], "only the labels -1 and 1"),
        (["0.31", "0.72", "0.5", "0.11"], "measurements"),
        (["0", "1", "#REF!", "1"], "'#REF!' among numbers"),
        (["cat", '{"choices": ["cat", "dog"]}'], "is not one class"),
        (["Healthy", "healthy", "rust"], "'Healthy', 'healthy'"),
    ],
)
def test_doubtful_labels_are_refused(refusal, source, labels, message):
    assert message in refusal(*source(label=labels))


def test_labels_under_another_heading_are_not_dropped(refusal, source):
    assert "--label" in refusal(*source(dx=list("abab"), site=list("xxyy")))


def test_label_names_the_column(converted, source):
    beton = converted(*source(dx=list("abab"), label=list("xxyy")), "--label", "dx")
    assert classes_of(beton) == list("abab")


def test_a_mistyped_label_column_gets_a_suggestion(refusal, source):
    assert "Did you mean 'species'" in refusal(*source(species=list("abab")), "--label", "specie")


def test_unlabelled_passes_over_every_column(converted, source):
    beton = converted(*source(dx=list("abab"), label=list("xxyy")), "--unlabelled")
    assert classes_of(beton) == [None] * 4


def test_group_names_the_column(converted, source):
    beton = converted(*source(label=list("aabbb"), lesion=[5, 5, None, None, 6]), "--group", "lesion")
    assert beton.catalog.groups.tolist() == [0, 0, 2, 3, 4]


def test_a_column_of_patients_is_the_group_unasked(converted, source):
    beton = converted(*source(label=list("aabbb"), patient_id=[5, 5, 6, 7, 6], lesion_id=[1, 2, 3, 4, 5]))
    assert beton.catalog.groups.tolist() == [0, 0, 2, 3, 2]


SPLITS = {"label": list("abcde"), "split": ["train", "Training", "test", "ood_test", "validation"]}


@pytest.mark.parametrize(
    ("split", "classes"),
    [("train", "ab"), ("test", "c"), ("ood_test", "d"), ("val", "e"), ("train+val", "abe"), ("all", "abcde")],
)
def test_split_takes_just_its_rows(converted, source, split, classes):
    assert classes_of(converted(*source(**SPLITS), "--split", split)) == list(classes)


def test_splits_are_not_joined_unasked(refusal, source):
    assert "Choose one with --split" in refusal(*source(**SPLITS))


def test_dev_is_not_joined_with_validation(converted, source):
    beton = converted(*source(label=list("ab"), split=["dev", "validation"]), "--split", "val")
    assert classes_of(beton) == ["b"]


def test_split_is_not_ignored_where_there_is_none(refusal, source):
    assert "names no splits" in refusal(*source(label=list("ab")), "--split", "test")


def test_a_group_in_two_splits_is_refused(refusal, source):
    columns = source(label=list("ab"), part=["x", "x"], split=["train", "test"])
    assert "'x' is in both train and test" in refusal(*columns, "--group", "part", "--split", "train")


def test_a_list_follows_the_rule_for_numbers(cli, tmp_path):
    put_images(tmp_path, ["0.png", "1.png", "2.png"])
    listed = put(tmp_path / "list.txt", "0.png 1.0\n1.png -1.0\n2.png 1\n")
    cli("convert", "imglist", listed, tmp_path, tmp_path / "out.beton")
    assert classes_of(Beton(tmp_path / "out.beton")) == ["1", None, "1"]
