"""Tables of labels, as people and their programs save them."""

import pytest

from fastood.beton.reader import Beton
from fastood.converters.columns import Columns
from fastood.converters.table import table_images
from fastood.system.errors import InputError
from tests.support import random_images, save_all

CLEAN = [("a/001.png", "dog", "x"), ("a/000.png", "cat", ""), ("a/002.png", "dog", "x")]


@pytest.fixture
def read(tmp_path):
    save_all(tmp_path / "a", random_images(3))

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        images, _ = table_images(tmp_path / "labels.csv", tmp_path, Columns())
        return [(each.name, images.paths[each.label][-1], each.group) for each in images.samples]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,class,group\na/001.png,dog,x\na/000.png,cat,\na/002.png,dog,x",
        "\ufeffLabel;Group ID;File\r\ndog ;x;a\\001.png\r\n\r\ncat;;./a/000.png\r\ndog;x;a/002.png\r\n;;",
        ",image_id,label,group\n0,001,dog,x\n1,000,cat,nan\n2,002,dog,x",
        '"path","species","group"\n"1","001.png","dog","x"\n"2","000.PNG","cat",NA\n"3","002.png","dog","x"',
        "file\tclass\tgroup\na/001.png\tdog\tx\na/000.png\tcat\na/002.png\tdog\u200b\tx\na/001.png\tdog\tx",
    ],
)
def test_every_way_to_write_it_gives_the_same_images(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class", "has no images"),
        ("a/000.png,cat a/001.png,dog", "Put a header above it"),
        ("file,colour,weight a/000.png,red,3", "one column headed 'class'"),
        ("file,class a/000.png,", "line 2 lacks its file or its class"),
        ("file,class a/000.png,cat a/007.png,cat", "line 3: .* has no 'a/007.png'"),
        ("file,class a/000.png,cat a/000.png,dog", "line 2 says otherwise"),
        ("file,class a/000.png,cat a/001.png,cat,wild", "more cells than the header"),
        ("file,class,split a/000.png,cat,2", "should be train, val or test"),
        (
            "file,class,group,split a/000.png,cat,x,train a/001.png,cat,x,test",
            "'x' is in both train and test",
        ),
    ],
)
def test_what_is_ambiguous_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text.replace(" ", "\n"))


def test_the_command_keeps_the_order_and_the_groups_of_one_split(cli, tmp_path):
    save_all(tmp_path / "a", random_images(4))
    rows = "file,class,group,split 003,dog,x,train 000,cat,,train 001,cat,y,Test 002,dog,x,training"
    (table := tmp_path / "labels.csv").write_text(rows.replace(" ", "\n"))
    outcome = cli(
        "convert", "table", table, tmp_path / "out.beton", "--root", tmp_path / "a", "--split", "train"
    )
    assert outcome.status == 0, outcome.err
    beton = Beton(tmp_path / "out.beton")
    assert [beton.catalog.provenance.name(at) for at in range(3)] == ["003.png", "000.png", "002.png"]
    assert (beton.labels.tolist(), beton.catalog.groups.tolist(), beton.version) == ([1, 0, 1], [0, 1, 0], 3)
