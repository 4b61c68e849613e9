"""Tables whose columns are not all levels, or whose names only look alike."""

import pytest

from fastood.converters.hierarchy import read_hierarchy
from fastood.system.errors import InputError

CLASSES = ["cat", "dog", "bus"]
CLEAN = ("group", "class"), [("wild animal", "cat"), ("wild animal", "dog"), ("vehicle", "bus")]


@pytest.fixture
def read(tmp_path):
    def read(*lines, classes=CLASSES):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        return read_hierarchy(tmp_path / "table.csv", classes)

    return read


@pytest.mark.parametrize(
    ("heading", "numbers"),
    [
        (",", "0 1 2"),
        ("", "1 2 3"),
        ("Unnamed: 0,", "0 1 0"),
        (",Unnamed: 0,", "0,0 1,1 2,2"),
        ("id,", "7 3 12"),
        ("Zeile,", "1. 2. 3."),
    ],
)
def test_row_numbers_are_no_level(read, heading, numbers):
    rows = [",".join((number, *path)) for number, path in zip(numbers.split(), CLEAN[1], strict=True)]
    assert read(f"{heading}group,class", *rows) == CLEAN


def test_groups_and_classes_may_be_named_by_numbers(read):
    table = read("group,class", "1,0", "1,1", "2,2", classes=["0", "2"])
    assert table == (("group", "class"), [("1", "0"), ("2", "2")])
    assert read("group,class", "1,cat", "2,dog", "3,bus")[0] == ("group", "class")


@pytest.mark.parametrize(
    "spelling",
    ["wild  animal", "wild\u00a0animal", "\u200bwild animal", "wild ani\u00admal", "wild animal\u200d"],
)
def test_what_cannot_be_seen_does_not_split_a_group(read, spelling):
    assert read("group\u200b,class", "wild animal,cat", f"{spelling},dog\u200b", "vehicle,bus") == CLEAN


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("class,group cat,a dog,a bus,b", "named in column 'class', which must be the last. Move 'group'"),
        ("group,class,notes a,cat,purrs a,dog b,bus,", "'notes' before it .* remove it if it holds notes"),
        ("group,Notes,class a,purrs,cat a,barks,dog b,hums,bus", "column 'Notes' would count as a level"),
        ("family,order,class x,a,cat y,a,dog z,b,bus", "'family' is finer than 'order'"),
        ("wnid,group,class n1,a,cat n2,a,dog n3,b,bus", "remove any column of ids"),
    ],
)
def test_columns_out_of_place_are_named(read, table, message):
    with pytest.raises(InputError, match=message):
        read(*table.split())
