import io
import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from fastood.beton.reader import Beton
from fastood.converters import workers
from fastood.converters.hierarchy import read_hierarchy
from fastood.images.opening import BadImage, open_rgb
from fastood.system.errors import InputError
from tests.support import pixels_of, random_images

ORANGE = (200, 120, 40)
TABLE = "group,class\nanimal,cat\nanimal,dog\nvehicle,bus\n"


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (8, 8), ORANGE)).save(path, **options)
    return path


@pytest.fixture
def source(tmp_path):
    for at, pixels in enumerate(random_images(6, height=8, width=8)):
        save(
            tmp_path / "images" / ("cat", "dog", "bus/deep/er")[at % 3] / f"{at}.png", Image.fromarray(pixels)
        )
    return tmp_path / "images"


@pytest.fixture
def convert(cli, tmp_path):
    def run(source, *options):
        outcome = cli("convert", "folder", source, tmp_path / "out.beton", *options)
        assert outcome.status == 0, outcome.err
        return Beton(tmp_path / "out.beton")

    return run


def test_a_folder_becomes_classes_pixels_and_a_hierarchy(source, convert, tmp_path):
    (tmp_path / "table.csv").write_text(TABLE + "plant,oak\n")
    beton = convert(source, "--hierarchy", tmp_path / "table.csv")
    assert beton.catalog.paths == (("vehicle", "bus"), ("animal", "cat"), ("animal", "dog"))
    assert beton.labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert beton.catalog.provenance.name(0) == "bus/deep/er/2.png"
    assert np.array_equal(pixels_of(beton.path), random_images(6, height=8, width=8)[[2, 5, 0, 3, 1, 4]])


def test_a_folder_of_images_alone_is_unlabelled(source, convert):
    beton = convert(source / "cat")
    assert beton.labels.tolist() == [-1, -1] and beton.catalog.classes == ()


def test_the_bytes_are_the_same_with_and_without_workers(source, convert, monkeypatch):
    options = "--size", 16, "--jpeg", 80
    alone = convert(source, *options).path.read_bytes()
    monkeypatch.setattr(workers, "MIN_POOLED", 0)
    monkeypatch.setattr(workers, "cpu_count", lambda: 2)
    assert convert(source, *options).path.read_bytes() == alone


def test_content_hashes_ignore_size_format_and_quality(tmp_path, convert):
    save(tmp_path / "set/a.png"), save(tmp_path / "set/b.bmp")
    save(tmp_path / "set/c.png", Image.new("RGB", (8, 8), "blue"))
    raw = convert(tmp_path / "set").catalog.provenance.content_hashes.tolist()
    assert (
        convert(tmp_path / "set", "--size", 5, "--jpeg", 50).catalog.provenance.content_hashes.tolist() == raw
    )
    assert raw[0] == raw[1] != raw[2]


def test_stretch_keeps_the_sides_and_crop_the_centre(tmp_path, convert):
    wide = Image.new("RGB", (60, 20), "blue")
    wide.paste(ORANGE, (15, 0, 45, 20))
    save(tmp_path / "set/wide.png", wide)
    assert tuple(pixels_of(convert(tmp_path / "set", "--size", 10).path)[0, 5, 0]) == (0, 0, 255)
    assert (pixels_of(convert(tmp_path / "set", "--size", 10, "--fit", "crop").path) == ORANGE).all()


def test_what_systems_and_notebooks_leave_is_neither_image_nor_class(source, convert):
    clean = convert(source).path.read_bytes()
    for name in (
        "__MACOSX/cat/._0.png",
        "cat/._0.png",
        ".DS_Store",
        "cat/Thumbs.db",
        "cat/desktop.ini",
        "README.md",
    ):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(b"\0\5\26\7")
    for name in (
        ".ipynb_checkpoints/a.png",
        "cat/.ipynb_checkpoints/0-checkpoint.png",
        "dog/@eaDir/1.png/thumb.jpg",
    ):
        save(source / name)
    (source / "dog" / "loop").symlink_to(source)
    assert convert(source).path.read_bytes() == clean


def test_any_class_or_file_name_works(tmp_path, convert, cli):
    names = [
        "[red]a[/red]",
        "007",
        "a, b",
        "猫",
        ":smile:",
        "line\nbreak",
        "\x1b[2J",
        os.fsdecode(b"caf\xe9"),
    ]
    for name in [*names, unicodedata.normalize("NFD", "crème")]:
        save(tmp_path / "set" / name / f"{name.replace('/', '')} 1.JPG", format="JPEG")
    beton = convert(tmp_path / "set")
    assert set(beton.catalog.classes) == {name.partition("/")[0] for name in names} | {"crème"}
    shown = cli("inspect", beton.path).out
    assert "[red]a[" in shown and ":smile:" in shown and r"line\nbreak" in shown and "\x1b" not in shown


@pytest.mark.parametrize("content", [b"", b"not an image", "cut"])
def test_a_broken_image_stops_the_conversion_or_is_listed_and_left_out(
    source, convert, cli, tmp_path, content
):
    old = convert(source).path.read_bytes()
    bad = source / "dog" / "bad.png"
    bad.write_bytes((source / "dog/1.png").read_bytes()[:100] if content == "cut" else content)
    status, _, message = cli("convert", "folder", source, tmp_path / "out.beton")
    assert status == 2 and str(bad) in message and "--skip-bad" in message
    assert (tmp_path / "out.beton").read_bytes() == old and not list(tmp_path.glob(".*"))
    assert str(bad) in cli("convert", "folder", source, tmp_path / "out.beton", "--skip-bad").err
    (beton := Beton(tmp_path / "out.beton")).verify()
    assert len(beton) == 6


@pytest.mark.parametrize(
    ("extra", "size", "message"), [("loose.png", 8, "loose images"), ("dog/other.png", 9, "Pass --size N")]
)
def test_an_ambiguous_folder_is_refused(source, cli, tmp_path, extra, size, message):
    save(source / extra, Image.new("RGB", (size, size)))
    outcome = cli("convert", "folder", source, tmp_path / "out.beton")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "out.beton").exists()


def test_another_kind_of_file_is_never_overwritten(source, cli):
    before = (source / "cat/0.png").read_bytes()
    assert cli("convert", "folder", source, source / "cat/0.png").status == 2
    assert (source / "cat/0.png").read_bytes() == before


@pytest.mark.parametrize(("kind", "black", "std"), [("gaussian", 0.309, 0.431), ("uniform", 0.002, 0.289)])
def test_noise_has_its_distribution(cli, tmp_path, kind, black, std):
    assert cli("convert", "noise", kind, tmp_path / "noise.beton", "--size", 40, "--count", 20).status == 0
    values = pixels_of(tmp_path / "noise.beton") / 255
    assert values.shape == (20, 40, 40, 3)
    assert (values.mean(), np.mean(values == 0), values.std()) == pytest.approx((0.5, black, std), abs=0.006)


def flat(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("name", "image", "options", "seen"),
    [
        ("grey.png", flat("L", 90), {}, (90, 90, 90)),
        ("bilevel.tif", flat("1", 1), {}, (255, 255, 255)),
        ("palette.gif", flat("RGB", ORANGE), {}, ORANGE),
        ("lossless.webp", flat("RGB", ORANGE), {"lossless": True}, ORANGE),
        ("progressive.jpg", flat("RGB", ORANGE), {"progressive": True, "quality": 98}, ORANGE),
        ("cmyk.jpg", flat("RGB", ORANGE).convert("CMYK"), {"quality": 98}, ORANGE),
        ("lab.tif", flat("RGB", ORANGE).convert("LAB"), {}, ORANGE),
        ("deep.png", flat("I;16", 90 * 257), {}, (90, 90, 90)),
        ("deep.tif", flat("I;16B", 90 * 257), {}, (90, 90, 90)),
        ("deep.pgm", flat("I;16", 90 * 257), {}, (90, 90, 90)),
        ("deep-clear.png", flat("I;16", 256), {"transparency": 256}, (255, 255, 255)),
        ("deep-opaque.png", flat("I;16", 0), {"transparency": 256}, (0, 0, 0)),
        ("float.tif", flat("F", 0.4), {}, (102, 102, 102)),
        ("clear.png", flat("RGBA", (9, 9, 9, 0)), {}, (255, 255, 255)),
        ("half.png", flat("RGBA", (0, 0, 200, 128)), {}, (127, 127, 227)),
        ("half-grey.png", flat("LA", (0, 128)), {}, (127, 127, 127)),
        ("keyed.png", flat("P", 0), {"transparency": 0}, (255, 255, 255)),
        (
            "frames.gif",
            flat("RGB", ORANGE),
            {"save_all": True, "append_images": [flat("RGB", "blue")]},
            ORANGE,
        ),
        ("misnamed.png", flat("RGB", ORANGE), {"format": "JPEG", "quality": 98}, ORANGE),
        ("bad-profile.png", flat("RGB", ORANGE), {"icc_profile": b"nonsense"}, ORANGE),
    ],
)
def test_every_mode_becomes_what_a_person_sees(tmp_path, name, image, options, seen):
    pixels = np.asarray(open_rgb(save(tmp_path / name, image, **options)))
    assert pixels.shape == (8, 8, 3) and np.abs(pixels.astype(int) - seen).max() <= 3


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert open_rgb(save(tmp_path / "a.png", icc_profile=swapped)).getpixel((0, 0)) == pytest.approx(
        ORANGE[::-1], abs=2
    )


def test_a_photograph_is_turned_upright(tmp_path):
    upright, exif = random_images(1, height=6, width=4)[0], Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / "a.png", Image.fromarray(np.rot90(upright)), exif=exif)
    assert np.array_equal(open_rgb(path), upright)


@pytest.mark.parametrize("image", [flat("F", 3000.0), flat("I", 200)])
def test_an_image_of_unknown_range_is_refused(tmp_path, image):
    with pytest.raises(BadImage, match="white is unknown"):
        open_rgb(save(tmp_path / "a.tif", image))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    flat("L", 0).save(buffer := io.BytesIO(), "PNG")
    content = bytearray(buffer.getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(BadImage, match="150,000,000 pixels"):
        open_rgb(bytes(content))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE,
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        "\n \n" + TABLE.replace("\n", "\n\n") + ",\n",
        TABLE.replace(",", " , ").replace("\n", "\u00a0\n"),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("animal,cat", '"animal", "cat"') + "animal,dog",
        "sep=;\n" + TABLE.replace(",", ";"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    expected = ("group", "class"), [("vehicle", "bus"), ("animal", "cat")]
    assert read_hierarchy(tmp_path / "table.csv", ["bus", "cat"]) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.encode("utf-16"), "not UTF-8"),
        (b"", "is empty"),
        (b"My classes\n" + TABLE.encode(), "header"),
        (TABLE.replace("animal,dog", ",dog").encode(), "line 3"),
        (TABLE.encode() + b"plant,cat\n", "line 5: class 'cat' already has other parents"),
        (TABLE.partition("\n")[2].encode(), "no row for 'cat'. Its first row is the header"),
        (TABLE.replace("animal,dog", "Animal,dog").encode(), "line 3: 'Animal' is 'animal' further up"),
        (b"animal,fox\nanimal,cat\nvehicle,bus", "Add a header"),
        (TABLE.replace("group", "class").encode(), "a level name of its own"),
    ],
)
def test_an_ambiguous_table_gets_its_cause_named(tmp_path, content, message):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_hierarchy(tmp_path / "table.csv", ["bus", "cat"])
