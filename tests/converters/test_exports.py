"""Tables as spreadsheets, Kaggle, Roboflow and Label Studio export them."""

import pytest

from tests.converters.support import classes_of, names_of, put, put_images

NAMES = ["site/0.png", "site/1.png", "site/my cat.png"]


@pytest.fixture
def table(tmp_path):
    def write(*lines, images=NAMES):
        put_images(tmp_path, images)
        return "table", put(tmp_path / "labels.csv", "\n".join(lines) + "\n")

    return write


@pytest.mark.parametrize(
    "notes",
    [('"blurry', ""), ('"blurry', '"dark'), ('"blurry', 'about 5"'), ('"', '"')],
    ids=["open", "opened twice", "closed by inches", "ditto marks"],
)
def test_a_stray_quote_is_refused_with_its_line(refusal, table, notes):
    lines = "file,class,notes", "0.png,a,", f"1.png,b,{notes[0]}", f"my cat.png,a,{notes[1]}"
    assert "line 3: a quote" in refusal(*table(*lines))


@pytest.mark.parametrize(
    "lines",
    [
        ("file,class,notes", '0.png,a,"two lines:', 'red, green, blue"', '1.png,b,5" wide'),
        ("file , class", '"0.png" , "a" ', '"1.png" , "b"'),
        ("Survey of the site", "", "file;class", "0.png;a", "1.png;b"),
        ("Survey,", ",", "file,class", "0.png,a", "1.png,b"),
        ("file,class", "0.png,a", "file,class", "1.png,b"),
        ("image_id,label", "0.0,a", "1.0,b"),
    ],
    ids=["note", "aligned", "title", "padded title", "joined", "ids as floats"],
)
def test_a_spreadsheets_habits_lose_no_row(converted, table, lines):
    assert classes_of(converted(*table(*lines))) == ["a", "b"]


@pytest.mark.parametrize(
    "lines",
    [
        ("filename, Clutter, Target, Set", "0.png, 1, 0, 0", "1.png, 0, 1, 0", "my cat.png, 0, 0, 1"),
        ("image,Clutter,Target,Set,notes", "0,1.0,0.0,0.0,dark", "1,0.0,1.0,0.0,", "my cat,0.0,0.0,1.0,"),
        ("image,Clutter,Target,Set", "0,TRUE,,", "1,,TRUE,", "my cat,,,TRUE"),
    ],
)
def test_a_column_for_each_class_gives_those_classes(converted, table, lines):
    assert classes_of(converted(*table(*lines))) == ["Clutter", "Target", "Set"]


def test_roboflows_unlabeled_column_is_no_class(converted, table):
    lines = "filename, Unlabeled, cat, dog", "0.png, 1, 0, 0", "1.png, 0, 0, 1", "my cat.png, 0, 1, 0"
    assert classes_of(converted(*table(*lines))) == [None, "dog", "cat"]


@pytest.mark.parametrize(("row", "message"), [("1,0,1", "has the classes"), ("?,0,0", "should be 0 or 1")])
def test_a_row_that_marks_no_single_class_is_refused(refusal, table, row, message):
    lines = "filename,Clutter,Target,Decoy", "0.png,1,0,0", "1.png,0,1,0", "2.png,0,0,1", f"3.png,{row}"
    assert message in refusal(*table(*lines, images=[f"{at}.png" for at in range(4)]))


def test_a_class_without_a_column_is_not_dropped(refusal, table):
    lines = "image_id,melanoma,keratosis", "0,0,0", "1,1,0", "my cat,0,0"
    assert "2 rows, such as line 2, mark none" in refusal(*table(*lines))


@pytest.mark.parametrize("heading", ["label", "target"])
def test_flags_beside_a_binary_label_are_no_classes(converted, table, heading):
    lines = f"file,{heading},blurry,dark", "0.png,1,0,0", "1.png,0,0,0", "my cat.png,1,0,0"
    assert classes_of(converted(*table(*lines))) == ["1", "0", "1"]


def test_unknown_headings_get_the_flags_named(refusal, table):
    message = refusal(*table("lesion,scan,dx", "L1,0,a", "L1,1,b"))
    assert "--image, --label and perhaps --group" in message


def test_flags_name_the_columns(converted, table):
    source = table("lesion,scan,dx", "L1,1,a", "L1,0,b")
    assert names_of(converted(*source, "--image", "scan", "--label", "DX")) == ["site/1.png", "site/0.png"]


def test_a_column_of_ids_is_not_taken_for_classes(refusal, table):
    assert "--unlabelled" in refusal(*table("id,filename", "7,0.png", "8,1.png"))


def test_label_studios_export_converts(converted, table):
    lines = (
        "annotation_id,annotator,choice,created_at,id,image,lead_time",
        "1,1,dog,2024-01-01,1,/data/upload/3/8f3a2b1c-0.png,2.5",
        "2,1,,2024-01-01,2,/data/upload/3/77aa01fe-1.png,1.5",
        '3,1,"{""choices"": [""cat""]}",2024-01-01,3,/data/upload/3/0badcafe-my_cat.png,1.5',
    )
    assert classes_of(converted(*table(*lines))) == ["dog", None, "cat"]


@pytest.mark.parametrize(
    "cell",
    [
        "/data/upload/1/my cat.png",
        "/data/local-files/?d=photos/site/my%20cat.png",
        "C:\\Users\\me\\site\\my cat.png",
        "../input/survey/site/my cat.png",
        "s3://bucket/site/my%20cat.png?signature=1",
    ],
)
def test_another_machines_path_is_matched_by_its_ending(converted, table, cell):
    assert names_of(converted(*table("image,label", f"{cell},a"))) == ["site/my cat.png"]


def test_the_longest_ending_decides(converted, table):
    source = table("image,label", "/x/b/1.png,b", "/x/a/1.png,a", images=["in/a/1.png", "in/b/1.png"])
    assert names_of(converted(*source)) == ["in/b/1.png", "in/a/1.png"]


@pytest.mark.parametrize(
    ("cells", "images", "message"),
    [
        ("/x/1.png", "a/1.png b/1.png", "could be"),
        ("/x/test/1.png", "train/1.png", "has no"),
        ("/x/b/1.png", "a/1.png b/2.png", "has no"),
        ("a/2.png b/1.png", "a/1.png a/2.png", "has no"),
        ("/x/b/1.png /x/c/1.png", "a/1.png", "both lead to"),
    ],
)
def test_a_missing_image_is_not_replaced_by_its_namesake(refusal, table, cells, images, message):
    rows = [f"{cell},a" for cell in cells.split()]
    assert message in refusal(*table("image,label", *rows, images=images.split()))
