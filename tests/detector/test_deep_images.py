"""A range travels from the photographs to everything that is made of them."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageSequence

import fastood
from fastood.beton.reader import Beton
from fastood.system.errors import InputError
from tests.image_files import deep_png, paged_tiff
from tests.inspection_line import KEYS, SIZE, parts, save_parts
from tests.support import ROOT

LOW = 51200
COUNTS = {"bolt": 12, "nut": 12}
GREYS = parts("bolt", 3, seed=1)[..., 0]


def deep(pixels, low=LOW):
    """Greys in a band of 256 values, which therefore scale back to exactly these."""
    return pixels[..., 0].astype(np.uint16) + low


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thermal")
    save_parts(folder / "photos", COUNTS, change=deep)
    save_parts(folder / "unrelated", {"anchor": 4}, change=lambda pixels: deep(pixels, LOW + 100))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.evaluation.finish.write_run_page", lambda run: (run / "report.html").touch())
        fastood.build(
            folder / "photos", folder / "run", size=SIZE, unrelated=folder / "unrelated", overrides=KEYS
        )
    return folder


def range_of(path):
    return Beton(path).catalog.preparation.range


def test_the_sets_of_a_build_share_the_range_of_its_photographs(folder):
    assert range_of(folder / "run/data/unrelated.beton") == (LOW, LOW + 255)


@pytest.mark.parametrize("form", [deep_png, lambda values: values[..., 0]])
def test_predict_scales_files_and_arrays_by_the_runs_range(folder, form):
    detector = fastood.Detector.load(folder / "run")
    images = [form(each[..., None].astype(np.uint16) + LOW) for each in GREYS]
    assert detector.predict(images) == detector.predict(list(GREYS))


def test_an_iterator_over_pages_of_greys_gives_an_answer_for_each(folder, tmp_path):
    detector = fastood.Detector.load(folder / "run")
    (tmp_path / "series.tif").write_bytes(paged_tiff(GREYS))
    with Image.open(tmp_path / "series.tif") as file:
        assert detector.predict(ImageSequence.Iterator(file)) == detector.predict(list(GREYS))


def test_the_same_command_resumes_the_build(folder, cli):
    options = "--size", SIZE, "--unrelated", folder / "unrelated"
    assert "is finished" in cli("build", folder / "photos", folder / "run", *options, *KEYS).err


def test_a_typed_range_is_taken_over_by_a_later_build(folder, cli, tmp_path):
    cli("build", folder / "photos", tmp_path / "old", "--size", SIZE, "--range", 51000, 52000, *KEYS)
    cli("build", folder / "photos", tmp_path / "new", "--from", tmp_path / "old")
    assert range_of(tmp_path / "new/data/photos.beton") == (51000, 52000)


def test_a_new_class_outside_the_earlier_range_is_refused(folder, tmp_path):
    photos = shutil.copytree(folder / "photos", tmp_path / "photos")
    save_parts(photos, {"washer": 12}, change=lambda pixels: deep(pixels, LOW + 256))
    with pytest.raises(InputError, match="--range 51200 51711 to hold all"):
        fastood.build(photos, tmp_path / "new", from_run=folder / "run")


def test_a_detector_without_a_range_refuses_an_image_that_needs_one(trained):
    with pytest.raises(InputError, match=r"would lose its detail.*--range"):
        fastood.Detector.load(trained).predict(deep_png(GREYS[0, ..., None].astype(np.uint16) * 16))


def test_an_earlier_run_still_scales_from_the_depth():
    detector = fastood.Detector.load(ROOT / "tests/fixtures/v4/built-run")
    values = GREYS[0].astype(np.uint16) * 16
    expected = detector.predict(np.round(values / 257).astype(np.uint8))
    assert detector.predict(deep_png(values[..., None])) == expected
