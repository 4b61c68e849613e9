import zlib

import numpy as np
import pytest
import torch

import fastood
from fastood.beton import layout
from fastood.beton.catalog import Catalog
from fastood.beton.reader import Beton
from fastood.system.errors import InputError
from tests.support import LEVELS, PATHS, coloured_images, pixels_of, random_images, toy_recipe, write_images


@pytest.fixture(scope="module")
def ffcv():
    threads = torch.get_num_threads()
    yield pytest.importorskip("ffcv")
    torch.set_num_threads(threads)


def write_with_ffcv(ffcv, path, images, labels, write_mode="raw"):
    from ffcv.fields import BytesField, IntField, RGBImageField

    fields = {
        "label": IntField(),
        "extra": BytesField(),
        "image": RGBImageField(write_mode, jpeg_quality=100),
    }
    samples = [(label, np.ones(3, np.uint8), image) for image, label in zip(images, labels, strict=True)]
    ffcv.DatasetWriter(str(path), fields, page_size=2**21, num_workers=1).from_indexed_dataset(samples)
    return path


@pytest.mark.slow
def test_our_records_are_ffcv_s(ffcv):
    from ffcv import types
    from ffcv.fields import IntField, RGBImageField

    assert (types.CURRENT_VERSION, types.HeaderType, types.ALLOC_TABLE_TYPE) == (
        layout.FFCV_VERSION,
        layout.HEADER,
        layout.ALLOCATION,
    )
    assert types.FieldDescType.itemsize == layout.FIELD.itemsize
    theirs = types.get_metadata_type([RGBImageField(), IntField()])
    assert list(theirs.fields.values()) == list(layout.SAMPLE.fields.values())
    for type_id, record in layout.FIELD_RECORDS.items():
        field = types.TYPE_ID_HANDLER[type_id]
        assert field.__new__(field).metadata_type == record


@pytest.mark.parametrize(("os_cache", "order"), [(True, "SEQUENTIAL"), (False, "QUASI_RANDOM")])
@pytest.mark.slow
def test_a_stock_loader_reads_a_beton_of_several_pages(ffcv, tmp_path, os_cache, order):
    images, names = random_images(31, height=200, width=190), [(str(number),) for number in range(31)]
    path = write_images(tmp_path / "set.beton", images, range(31), names)
    order = ffcv.loader.OrderOption[order]
    loader = ffcv.Loader(str(path), 4, num_workers=1, os_cache=os_cache, order=order, drop_last=False)
    found = {int(label): image.clone() for batch in loader for image, label in zip(*batch, strict=True)}
    assert path.stat().st_size > loader.reader.page_size
    assert np.array_equal(torch.stack([found[number] for number in range(31)]), images)
    Beton(path).verify()


def test_the_catalog_holds_what_was_written_on_random_sets(tmp_path):
    random = np.random.default_rng(0)
    for seed in range(25):
        count, classes = random.integers(1, 30), random.integers(1, 8)
        images, labels = (
            random_images(count, seed, *random.integers(1, 9, 2)),
            random.integers(-1, classes, count),
        )
        paths = [(f"group {number % 2}", f"é{number}") for number in range(classes)]
        beton = Beton(write_images(tmp_path / "set.beton", images, labels, paths, LEVELS))
        catalog = Catalog.from_bytes(beton.catalog.to_bytes())
        assert (catalog.levels, catalog.paths, beton.version) == (LEVELS, tuple(paths), 1)
        assert [catalog.buckets[n].tolist() for n in range(classes)] == [
            np.flatnonzero(labels == n).tolist() for n in range(classes)
        ]
        assert [catalog.provenance.name(at) for at in range(count)] == [f"{at}.png" for at in range(count)]
        assert catalog.provenance.checksums.tolist() == [zlib.crc32(image) for image in images]
        assert np.array_equal(beton.labels, labels) and np.array_equal(pixels_of(beton.path), images)


@pytest.mark.parametrize("jpeg", [None, 90])
def test_a_beton_cut_or_changed_anywhere_is_refused(tmp_path, jpeg):
    whole = write_images(
        tmp_path / "whole.beton", *coloured_images(PATHS, 2, 0), PATHS, LEVELS, jpeg
    ).read_bytes()
    random, path = np.random.default_rng(0), tmp_path / "damaged.beton"
    headers = [*range(41), *range(layout.LOCATOR_OFFSET - 17, layout.DIGEST_BYTES.stop)]
    for place in [*headers, *random.integers(len(whole), size=200)]:
        changed = bytearray(whole)
        changed[place] ^= random.integers(1, 256)
        for content in (changed, whole[:place], whole + bytes(int(place) + 1)):
            path.unlink(missing_ok=True)
            path.write_bytes(content)
            with pytest.raises(InputError):
                Beton(path).verify()


def test_verify_sees_the_padding_between_pages(tmp_path, cli):
    path = write_images(tmp_path / "set.beton", random_images(20, height=200, width=190))
    assert "every byte matches" in cli("inspect", path, "--verify").out
    with path.open("r+b") as file:
        file.seek(2**21 - 1)
        file.write(b"x")
    assert cli("inspect", path).status == 0
    status, _, message = cli("inspect", path, "--verify")
    assert status == 2 and "padding" in message


def test_a_damaged_image_is_named_before_training(data, tmp_path):
    content = bytearray((data / "train.beton").read_bytes())
    content[Beton(data / "train.beton").offsets[7] + 5] ^= 1
    (tmp_path / "train.beton").write_bytes(content)
    with pytest.raises(InputError, match=r"image 7 \(7.png\) does not match its checksum"):
        fastood.fit(toy_recipe(data, f"data.train={tmp_path}/train.beton", f"output={tmp_path}/run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("offset", "content", "message"),
    [(16, bytes(8), "writing never finished"), (layout.LOCATOR_OFFSET + 8, b"\x63", "Upgrade fastood")],
)
def test_half_written_and_later_files_are_refused(data, tmp_path, offset, content, message):
    changed = bytearray((data / "noise.beton").read_bytes())
    changed[offset : offset + len(content)] = content
    (tmp_path / "set.beton").write_bytes(changed)
    with pytest.raises(InputError, match=message):
        Beton(tmp_path / "set.beton")


@pytest.mark.parametrize("write_mode", ["raw", "jpg"])
@pytest.mark.slow
def test_a_beton_from_ffcv_s_own_writer_works_as_it_is(ffcv, data, tmp_path, cli, write_mode):
    images, labels = coloured_images(PATHS, 8, 0)
    path = write_with_ffcv(ffcv, tmp_path / "stock.beton", images, labels * 5, write_mode)
    assert Beton(path).catalog.classes == ("0", "5", "10", "15", "20", "25")
    assert next(iter(fastood.Loader(path, shuffle=False))).labels.tolist() == (labels * 5).tolist()
    assert np.abs(pixels_of(path).mean((1, 2)) - images.mean((1, 2))).max() <= (
        0 if write_mode == "raw" else 3
    )
    files = f"data.train={path}", f"data.test={path}", "data.keep_copies=true", f"output={tmp_path}/run"
    metrics = fastood.fit(toy_recipe(data, *files, "data.holdout={}", "data.holdout.class=[10]"))
    assert (metrics["sets"]["id"]["count"], metrics["sets"]["L1"]["count"]) == (40, 8)
    assert cli("inspect", path).status == 0
    assert "no checksums" in cli("inspect", path, "--verify").err


@pytest.mark.slow
def test_a_stock_beton_that_is_cut_is_refused(ffcv, tmp_path):
    path = write_with_ffcv(ffcv, tmp_path / "stock.beton", random_images(4), range(4))
    whole = path.read_bytes()
    for missing in (5, layout.ALLOCATION.itemsize, 2**21):
        (cut := tmp_path / f"{missing}.beton").write_bytes(whole[:-missing])
        with pytest.raises(InputError, match="is damaged"):
            Beton(cut)


def test_inspect_shows_classes_counts_hierarchy_and_sizes(data, cli):
    shown = cli("inspect", data / "test.beton").out
    for fact in (
        "53",
        "12x12",
        "raw",
        "group (3) > class (6)",
        "animal  27",
        "fox  5",
        "5 to 11 images each",
    ):
        assert fact in shown
