import io
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastood
from fastood.beton import decoding, layout, reader
from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from tests.beton.test_reader import ffcv, write_with_ffcv  # noqa: F401
from tests.support import ROOT, shaped_images, toy_recipe, write_images

IMAGES = shaped_images(9)


def images_of(path):
    beton = Beton(path)
    decoder(beton)(np.arange(len(beton)), flat := np.empty(beton.decoded_bytes, np.uint8))
    parts = np.split(flat, np.cumsum(3 * beton.shapes.prod(1))[:-1])
    return [part.reshape(*shape, 3) for part, shape in zip(parts, beton.shapes, strict=True)]


@pytest.fixture(params=["ffcv", "simplejpeg"])
def library(request, monkeypatch):
    if request.param == "simplejpeg":
        monkeypatch.setitem(sys.modules, "ffcv", None)
    elif find_spec("ffcv") is None:
        pytest.skip("needs ffcv")
    decoding._turbojpeg.cache_clear()
    assert (decoding._turbojpeg() is None) == (request.param == "simplejpeg")
    yield
    decoding._turbojpeg.cache_clear()


def as_stock(path):
    """The file without its locator, so that no checksum guards it."""
    content = bytearray(path.read_bytes())
    content[layout.LOCATOR_OFFSET : layout.SAMPLES_OFFSET] = bytes(
        layout.SAMPLES_OFFSET - layout.LOCATOR_OFFSET
    )
    return content, np.frombuffer(content, layout.SAMPLE, len(Beton(path)), layout.SAMPLES_OFFSET)["image"]


@pytest.mark.slow
def test_both_libraries_give_the_pixels_of_ffcv_s_own_decoder(ffcv, library, tmp_path):  # noqa: F811
    from importlib import import_module

    beton = Beton(write_images(tmp_path / "set.beton", IMAGES, jpeg=80, fit="keep"))
    for image, offset, size in zip(images_of(beton.path), beton.offsets, beton.sizes, strict=True):
        jpeg, theirs = beton.content[offset : offset + size], np.empty_like(image)
        import_module("ffcv.libffcv").imdecode(jpeg, theirs, *image.shape[:2] * 2)
        assert np.array_equal(image, theirs)
        assert np.abs(image - np.asarray(Image.open(io.BytesIO(jpeg)), int)).mean() < 2


@pytest.mark.parametrize("jpeg", [None, 90])
@pytest.mark.parametrize("shape", [(0, 9), (9, 0), (1, 1), (500, 700), (65535, 65535), (40000, 2), "swapped"])
def test_a_wrong_size_is_named_and_reaches_no_kernel(library, tmp_path, jpeg, shape):
    content, records = as_stock(write_images(tmp_path / "set.beton", IMAGES, jpeg=jpeg, fit="keep"))
    if shape == "swapped":
        shape = IMAGES[4].shape[1] + (not jpeg), IMAGES[4].shape[0]  # Raw, the same area would be sound.
    records["height"][4], records["width"][4] = shape
    (path := tmp_path / "wrong.beton").write_bytes(content)
    with pytest.raises(fastood.InputError, match=r"is damaged.* image 4 "):
        images_of(path)


def test_a_broken_jpeg_in_a_beton_without_checksums_is_named(library, tmp_path):
    content, records = as_stock(write_images(tmp_path / "set.beton", IMAGES, jpeg=90, fit="keep"))
    start = int(records["data_ptr"][3])
    content[start - 60 : start] = bytes(60)
    (path := tmp_path / "broken.beton").write_bytes(content)
    with pytest.raises(fastood.InputError, match="image 2 is not a whole JPEG"):
        images_of(path)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["raw", "proportion"])
def test_a_stock_beton_of_several_sizes_opens_and_trains(ffcv, data, tmp_path, mode):  # noqa: F811
    images = [np.full_like(image, 60 + at % 2 * 120) for at, image in enumerate(shaped_images(40))]
    path = write_with_ffcv(ffcv, tmp_path / "stock.beton", images, np.arange(40) % 2, mode)
    assert all(np.array_equal(*pair) for pair in zip(images_of(path), images, strict=True))
    settings = (
        f"data={{train: {path}, test: {path}, resize: 12, keep_copies: true}}",
        "data.holdout={}",
        "optim.epochs=9",
    )
    assert fastood.fit(toy_recipe(data, *settings, f"output={tmp_path}/run"))["accuracy"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("jpeg", [None, 100])
def test_a_stock_loader_reads_our_shapes_by_pages_that_grew(ffcv, tmp_path, jpeg):  # noqa: F811
    from ffcv.fields.decoders import CenterCropRGBImageDecoder

    images = [*shaped_images(40, 1, 100, 200), *shaped_images(2, 2, 900, 1000), *IMAGES]
    images = [image // 32 + 4 * at for at, image in enumerate(images)]
    path = write_images(
        tmp_path / "set.beton", images, range(51), [(str(n),) for n in range(51)], jpeg=jpeg, fit="keep"
    )
    pipelines, order = {"image": [CenterCropRGBImageDecoder((8, 8), 1)]}, ffcv.loader.OrderOption.QUASI_RANDOM
    loader = ffcv.Loader(str(path), 3, num_workers=1, os_cache=False, order=order, pipelines=pipelines)
    means = {int(label): image.mean() for batch in loader for image, label in zip(*batch, strict=True)}
    assert loader.reader.page_size > 2**21
    assert means == pytest.approx({at: 4 * at + 3.5 for at in range(51)}, abs=1.5)


def test_a_large_file_is_read_whole_once_and_again_when_it_changes(data, tmp_path, monkeypatch):
    path, reads, verify = tmp_path / "train.beton", [], Beton.verify
    path.write_bytes((data / "train.beton").read_bytes())
    monkeypatch.setattr(reader, "LEAST_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(
        Beton, "verify", lambda beton, *part: (reads.append(beton.path), verify(beton, *part))
    )
    recipe = toy_recipe(data, f"data.train={path}")
    for _ in range(3):
        fastood.Loader(recipe)
    assert reads.count(path) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with path.open("r+b") as file:
            file.seek(Beton(path).offsets[7])
            file.write(b"damage")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(fastood.InputError, match="does not match its checksum"):
            fastood.Loader(recipe)


def test_a_cache_that_cannot_be_written_costs_only_the_read(data, monkeypatch):
    monkeypatch.setattr(reader, "LEAST_REMEMBERED_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "recipe.yaml"))
    assert len(fastood.Loader(toy_recipe(data))) == 6


def test_catalog_format_2_opens_whole():
    (beton := Beton(Path(ROOT, "tests/fixtures/v2/shapes.beton"))).verify()
    assert (beton.version, beton.catalog.preparation.fit, beton.catalog.classes) == (
        2,
        "keep",
        ("dark", "light"),
    )
    assert beton.shapes[:3].tolist() == [[16, 24], [24, 16], [10, 13]]
    assert [round(image.mean()) for image in images_of(beton.path)[5:7]] == [50, 200]
