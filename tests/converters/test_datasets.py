"""Each data set's converter, on a generated download."""

import io
import re
import shutil
import subprocess
import sys
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image

from fastood.beton.reader import Beton
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation
from tests import source_layouts as layouts
from tests.source_layouts import convert, noise, save_image, save_lines

TREE = [
    ("Boeing", "Boeing 737", "737-300"),
    ("de Havilland", "Dash 8", "DHC-8-100"),
    ("Lockheed Martin", "F-16", "F-16A/B"),
    ("Boeing", "Boeing 717", "Boeing 717"),
]
AS_PEOPLE_SAVE = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "stray spaces": lambda text: " " + text.replace("\n", " \t\n "),
    "tabs": lambda text: re.sub(r" (\S+)$", r"\t\1", text, flags=re.MULTILINE),
    "no last newline": str.rstrip,
}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def generated(monkeypatch):
    layouts.accept_generated_files(monkeypatch)
    monkeypatch.setattr("fastood.converters.workers.cpu_count", lambda: 1)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def pixels(beton, index):
    content = beton.content[beton.offsets[index] :][: beton.sizes[index]]
    return np.asarray(Image.open(io.BytesIO(content))) if beton.has_jpeg else content.reshape(*beton.shape, 3)


def class_names(beton):
    return [[*beton.catalog.classes, None][label] for label in beton.labels]


def class_paths(beton):
    return [beton.catalog.paths[label] for label in beton.labels]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def refused(message):
    return pytest.raises(InputError, match=message)


def image_list(source):
    for name in ("a/one.png", "a/two words 2.png", "three.png", "four.png"):
        save_image(source / name, noise(name, 8, 8, 3))
    save_lines(source / "list.txt", ["a/one.png 10", "a/two words 2.png 2", "three.png -1", "four.png 010"])
    return source / "list.txt"


def test_aircraft_has_three_levels_and_the_papers_size(source, out):
    convert("aircraft", layouts.aircraft(source, TREE), out)
    assert sorted(path.name for path in out.iterdir()) == ["test.beton", "trainval.beton"]
    beton = Beton(out / "trainval.beton")
    assert beton.catalog.levels == ("manufacturer", "family", "variant")
    assert class_paths(beton) == TREE
    assert (beton.catalog.preparation, beton.catalog.jpeg_quality) == (Preparation(512, trim_bottom=20), 90)
    assert beton.catalog.provenance.name(1) == "0000001.jpg"
    assert Beton(out / "test.beton").catalog.provenance.name(1) == "1000001.jpg"


def test_aircraft_loses_its_banner_and_nothing_else(source, out):
    convert("aircraft", layouts.aircraft(source, TREE), out, "--size", 32, "--raw")
    photograph = Image.open(source / "data/images/0000000.jpg").crop((0, 0, 64, 32))
    stored = pixels(Beton(out / "trainval.beton"), 0)
    assert np.array_equal(stored, photograph.resize((32, 32), Image.Resampling.BILINEAR))
    assert stored.max() < 128


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "variant_test",
            "1000001 DHC-8-100",
            "1000001",
            r"images_variant_test.txt, line 2: expected an image",
        ),
        ("family_test", "1000001 Dash 8\n", "", r"images_family_test.txt has no line for '1000001'"),
        ("variant_test", "1000001 DHC-8-100\n", "", r"images_variant_test.txt has no line for '1000001'"),
        ("family_test", "1000001", "1000000", r"line 2: image 1000000 is already listed as 'Boeing 737'"),
        ("family_test", "Dash 8", "Dash 7", r"variant 'DHC-8-100', is under de Havilland/Dash 7"),
    ],
)
def test_bad_aircraft_annotations_stop_before_any_file_is_written(source, out, file, old, new, message):
    edit(layouts.aircraft(source, TREE) / f"data/images_{file}.txt", old, new)
    with refused(message):
        convert("aircraft", source, out)
    assert not out.exists()


def test_a_missing_image_keeps_the_old_file_unless_it_is_skipped(source, out):
    convert("aircraft", layouts.aircraft(source, TREE), out, "--size", 8)
    before = (out / "trainval.beton").read_bytes()
    (source / "data/images/0000002.jpg").unlink()
    with refused(r"0000002.jpg: No such file.*--skip-bad"):
        convert("aircraft", source, out, "--size", 8)
    assert (out / "trainval.beton").read_bytes() == before
    convert("aircraft", source, out, "--size", 8, "--skip-bad")
    assert class_names(Beton(out / "trainval.beton")) == ["737-300", "DHC-8-100", "Boeing 717"]


@pytest.mark.parametrize("folder", ["VOC_Format", "voc_format", "VOC_Format/annotations"])
def test_ships_have_two_levels_and_no_docks(source, out, folder):
    usual = "VOC_Format/Annotations" if "/" in folder else "VOC_Format"
    (layouts.ships(source) / usual).rename(source / folder)
    convert("ships", source, out, "--size", 16)
    for split in ("train", "val"):
        beton = Beton(out / f"{split}.beton")
        paths = class_paths(beton)
        assert (beton.catalog.levels, beton.catalog.jpeg_quality, len(paths)) == (("use", "class"), 90, 24)
        assert [paths[level_2 - 1] for level_2 in (1, 2, 11, 12, 15, 24)] == [
            ("Other Ship", "Other Ship"),
            ("Warship", "Other Warship"),
            ("Warship", "Auxiliary Ships"),
            ("Merchant", "Other Merchant"),
            ("Merchant", "Cargo"),
            ("Merchant", "Motorboat"),
        ]
        assert beton.catalog.provenance.name(6) == f"{split}_1.bmp#2"


@pytest.mark.parametrize(
    ("box", "options", "left", "top"),
    [
        ((30, 20, 34, 24), [], 22, 12),
        ((30, 20, 50, 40), ["--margin", 0], 30, 20),
        ((30.6, 20.6, 45.2, 35.2), ["--margin", 2], 28, 18),
        ((0, 43, 17, 60), ["--margin", 3], 0, 40),  # In a corner.
    ],
)
def test_a_ship_is_its_box_and_a_margin(source, out, box, options, left, top):
    scene = layouts.ship_scene(layouts.ships(source) / "VOC_Format", "train_0", [(15, box)])
    convert("ships", source, out, "--size", 20, "--raw", *options)
    assert np.array_equal(pixels(Beton(out / "train.beton"), 0), scene[top : top + 20, left : left + 20])


@pytest.mark.parametrize(
    ("old", "new", "message", "left"),
    [
        (
            "<level_2>2<",
            "<level_2>26<",
            r"object 2 of .*val_0.xml: its level_2 is 26, not one of 1 to 25",
            23,
        ),
        ("<level_2>2</level_2>", "", r"object 2 of .*: it has no level_2", 23),
        ("<xmax>20<", "<xmax>nan<", r"object 1 of .*: its bndbox/xmax is 'nan', not a number", 23),
        ("<xmin>0<", "<xmin>21<", r"a minimum above its maximum", 23),
        (
            "<ymin>10</ymin><xmax>20</xmax><ymax>40",
            "<ymin>90</ymin><xmax>20</xmax><ymax>99",
            "holds none",
            23,
        ),
        ("</annotation>", "", r"val_0.xml: it is not valid XML .*line \d+", 19),
    ],
)
def test_a_bad_ship_annotation_is_refused_or_skipped(source, out, old, new, message, left):
    edit(layouts.ships(source) / "VOC_Format/Annotations/val_0.xml", old, new)
    with refused(f"{message}.*--skip-bad"):
        convert("ships", source, out, "--size", 8)
    assert not (out / "val.beton").exists()
    convert("ships", source, out, "--size", 8, "--skip-bad")
    assert len(Beton(out / "val.beton")) == left


def test_an_xml_namespace_loses_no_ships(source, out):
    annotations = layouts.ships(source) / "VOC_Format/Annotations"
    convert("ships", source, out, "--size", 8)
    clean = (out / "val.beton").read_bytes()
    edit(annotations / "val_0.xml", "<annotation>", '<annotation xmlns="urn:voc">')
    prefixed = re.sub(r"<(/?)(?=\w)", r"<\1v:", (annotations / "val_1.xml").read_text())
    (annotations / "val_1.xml").write_text(
        prefixed.replace("annotation>", 'annotation xmlns:v="urn:voc">', 1)
    )
    convert("ships", source, out, "--size", 8)
    assert (out / "val.beton").read_bytes() == clean


def test_a_listed_ship_image_needs_its_annotation(source, out):
    (layouts.ships(source) / "VOC_Format/Annotations/val_3.xml").unlink()
    with refused(r"val_3.xml: .*does not exist"):
        convert("ships", source, out)


def test_cifar10_keeps_its_pixels(source, out, generated):
    convert("torchvision", "cifar10", layouts.cifar10(source), out)
    train, test = Beton(out / "train.beton"), Beton(out / "test.beton")
    assert (class_names(train), class_names(test)) == (layouts.CIFAR10 * 5, layouts.CIFAR10)
    planes = noise("data_batch_2", 10, 3072)[3].reshape(3, 32, 32)
    assert np.array_equal(pixels(train, 13), planes.transpose(1, 2, 0))


def test_cifar100_has_its_superclasses(source, out, generated):
    convert("torchvision", "cifar100", layouts.cifar100(source), out, "--split", "test")
    assert [path.name for path in out.iterdir()] == ["test.beton"]
    beton = Beton(out / "test.beton")
    paths = class_paths(beton)
    assert beton.catalog.levels == ("superclass", "class")
    assert (paths[0], paths[55], paths[99]) == (
        ("fruit_and_vegetables", "apple"),
        ("aquatic_mammals", "otter"),
        ("non-insect_invertebrates", "worm"),
    )
    assert np.unique([parent for parent, _ in paths], return_counts=True)[1].tolist() == [5] * 20


def test_svhn_calls_its_label_ten_zero(source, out, generated):
    convert("torchvision", "svhn", layouts.svhn(source), out)
    beton = Beton(out / "test.beton")
    assert class_names(beton) == list("1234567890" * 2)
    assert np.array_equal(pixels(beton, 4), noise("test", 32, 32, 3, 20)[..., 4])


@pytest.mark.parametrize(
    ("name", "folder", "last"), [("mnist", "MNIST", "9"), ("fashion-mnist", "FashionMNIST", "Ankle boot")]
)
def test_grey_sets_get_three_equal_channels(source, out, name, folder, last):
    convert("torchvision", name, layouts.mnist(source, folder), out)
    beton = Beton(out / "test.beton")
    assert class_names(beton)[9] == last
    assert np.array_equal(pixels(beton, 9), np.dstack([noise("t10k", 10, 28, 28)[9]] * 3))


def test_dtd_is_converted_whole(source, out):
    with refused("Pass --size"):
        convert("torchvision", "dtd", layouts.dtd(source), out)
    convert("torchvision", "dtd", source, out, "--size", 16)
    beton = Beton(out / "all.beton")
    assert class_names(beton) == ["woven", "banded"] * 3
    assert beton.catalog.provenance.name(5) == "dtd/dtd/images/banded/banded_0002.jpg"


@pytest.mark.parametrize("resolution", ["large", "256"])
def test_places365_at_either_resolution(source, out, generated, resolution):
    layouts.places365(source, resolution)
    convert("torchvision", "places365", "source", out, "--split", "val", "--split", "test")
    names = class_names(Beton(out / "val.beton"))
    assert names == ["zen_garden", "airfield", "apartment_building/outdoor", "zen_garden"]
    assert class_names(Beton(out / "test.beton")) == [None, None]
    shutil.rmtree(source / f"val_{resolution}")
    with refused("none of the images that it lists.*val_large/ or val_256/"):
        convert("torchvision", "places365", source, out)


def test_stanford_cars_counts_its_classes_from_one(source, out):
    convert("torchvision", "stanford-cars", layouts.stanford_cars(source), out, "--size", 16, "--jpeg", 80)
    beton = Beton(out / "test.beton")
    assert [name[:3] for name in class_names(beton)] == ["Ram", "AM ", "Ram"]
    assert (beton.shape, beton.catalog.jpeg_quality) == ((16, 16), 80)


@pytest.mark.slow
def test_lsun_is_decoded_by_the_workers_and_leaves_no_cache(tmp_path, source, out):
    pytest.importorskip("lmdb")
    layouts.lsun(source, per_scene=4)
    convert("torchvision", "lsun", "source", "out", "--split", "val", "--split", "test")
    beton = Beton(out / "val.beton")
    assert class_names(beton) == np.repeat(layouts.LSUN_SCENES, 4).tolist()
    assert np.array_equal(pixels(beton, 38), noise("tower_val2", 36, 48, 3))
    assert class_names(Beton(out / "test.beton")) == [None] * 4
    assert sorted(tmp_path.iterdir()) == [out, source]


def test_lsun_without_lmdb_says_what_to_install(source, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with refused("pip install lmdb"):
        convert("torchvision", "lsun", source, out)


@pytest.mark.parametrize(
    "name", ["cifar10", "cifar100", "svhn", "mnist", "fashion-mnist", "dtd", "places365"]
)
def test_nothing_is_downloaded_unless_asked(source, out, monkeypatch, name):
    requests = []

    def offline(request, *_, **__):
        requests.append(request)
        raise URLError("no route")

    monkeypatch.setattr("urllib.request.urlopen", offline)
    with refused(rf"Cannot read {name} from .*source .* pass --download\.$") as refusal:
        convert("torchvision", name, source, out)
    assert not requests and "download=True" not in str(refusal.value)
    with refused(rf"Cannot download {name} .*no route"):
        convert("torchvision", name, source, out, "--download")
    assert requests and not out.exists()


def test_a_damaged_download_is_refused(source, out):
    with refused("not found or corrupted"):
        convert("torchvision", "cifar10", layouts.cifar10(source), out)
    labels = layouts.mnist(source) / "MNIST/raw/t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    with refused("Cannot read mnist"):
        convert("torchvision", "mnist", source, out)
    assert not out.exists()


def test_tinyimagenet_tests_on_its_validation_images(source, out):
    convert("tinyimagenet", layouts.tinyimagenet(source), out)
    train, test = Beton(out / "train.beton"), Beton(out / "test.beton")
    assert class_names(train) == np.repeat(sorted(layouts.WNIDS), 8).tolist()
    assert class_names(test) == layouts.WNIDS * 2
    assert test.catalog.provenance.name(4) == "val/images/val_4.JPEG"
    assert train.shape == test.shape == (32, 32)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n01443537", "n09999999", r"val_annotations.txt, line 2: expected .* a class from wnids.txt"),
        ("val_1.", "val_0.", r"line 2: val_0.JPEG is already listed with another class"),
    ],
)
def test_bad_tinyimagenet_annotations(source, out, old, new, message):
    edit(layouts.tinyimagenet(source) / "val/val_annotations.txt", old, new)
    with refused(message):
        convert("tinyimagenet", source, out)
    assert not out.exists()


def test_imglist_names_classes_by_their_digits(source, out):
    convert("imglist", image_list(source), source, out / "list.beton")
    beton = Beton(out / "list.beton")
    assert (beton.catalog.classes, class_names(beton)) == (("2", "10"), ["10", "2", None, "10"])
    assert np.array_equal(pixels(beton, 1), noise("a/two words 2.png", 8, 8, 3))


def test_a_backslash_in_a_list_parts_folders_unless_a_file_is_so_named(source, out):
    image_list(source).write_text("a\\one.png 0\n.\\a\\two words 2.png 1\nodd\\name.png 1\n")
    save_image(source / "odd\\name.png", noise("odd", 8, 8, 3))
    convert("imglist", source / "list.txt", source, out / "list.beton")
    for at, name in enumerate(["a/one.png", "a/two words 2.png", "odd"]):
        assert np.array_equal(pixels(Beton(out / "list.beton"), at), noise(name, 8, 8, 3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"three.png 0\n\nfour.png\n", r"list.txt, line 3: expected a path, a space and a label"),
        (b"three.png cat\n", r"line 1: .*found 'three.png cat'"),
        (b"three.png -2\n", r"line 1: "),
        (b"three.png 1.5\n", r"line 1: "),
        (b"7\n", r"line 1: "),
        (b" \n", r"list.txt is empty"),
        ("three.png 0\n".encode("utf-16"), r"not UTF-8"),
        ("three.png 0\n".encode("utf-16-le"), r"not UTF-8"),
        (b"one.png 0\n", r"None of the images in .* the first would be .*source/one.png"),
        (b"three.png 0\nfive.png 0\n", r"five.png: No such file.*--skip-bad"),
    ],
)
def test_bad_image_lists(source, out, content, message):
    image_list(source).write_bytes(content)
    with refused(message):
        convert("imglist", source / "list.txt", source, out / "list.beton")
    assert not (out / "list.beton").exists()


@pytest.mark.parametrize("command", ["aircraft", "ships", "tinyimagenet", "imglist"])
def test_text_as_people_save_it_gives_the_same_bytes(source, out, command):
    arguments = {
        "aircraft": lambda: [layouts.aircraft(source, TREE), out],
        "ships": lambda: [layouts.ships(source), out],
        "tinyimagenet": lambda: [layouts.tinyimagenet(source), out],
        "imglist": lambda: [image_list(source), source, out / "list.beton"],
    }[command]()

    def converted():
        convert(command, *arguments, "--size", 8)
        return {path: path.read_bytes() for path in out.iterdir()}

    clean, texts = converted(), {path: path.read_text() for path in source.rglob("*.txt")}
    for form, resave in AS_PEOPLE_SAVE.items():
        for path, text in texts.items():
            path.write_bytes(resave(text).encode())
        assert converted() == clean, form


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("aircraft . out", "no data/images folder"),
        ("ships nowhere out", "nowhere has no VOC_Format folder"),
        ("tinyimagenet . out", "no wnids.txt"),
        ("imglist list.txt . out.beton", "Cannot read list.txt"),
        ("aircraft . out.beton", "out.beton names a file.*Name a folder"),
        ("ships . out --raw --jpeg 80", "--raw and --jpeg"),
        ("torchvision cifar-10 . out", "Did you mean 'cifar10'"),
        ("torchvision cifar10 . out --split val", "cifar10 has no split 'val'. Choose from 'train', 'test'"),
        ("torchvision stanford-cars . out", r"must hold stanford_cars/.*Check the path\.$"),
        ("torchvision stanford-cars . out --download", "cannot download stanford-cars"),
    ],
)
def test_wrong_arguments(tmp_path, arguments, message):
    with refused(message):
        convert(*arguments.split())
    assert not list(tmp_path.iterdir())


def test_the_commands_load_without_their_libraries():
    check = "import sys, fastood.cli.convert; sys.exit(bool({'torch', 'numpy', 'PIL'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
