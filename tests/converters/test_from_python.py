"""`fastood.convert` and `fastood convert array`."""

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset, TensorDataset
from torchvision.datasets import ImageFolder

import fastood
from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from tests.support import random_images

PIXELS = random_images(6, height=8, width=10)
LABELS = [2, 0, 10, -1, 2, 0]
TENSORS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


class Stream(IterableDataset):
    def __iter__(self):
        buffer = np.empty_like(PIXELS[0])
        for buffer[:], label in zip(PIXELS, LABELS, strict=True):
            yield buffer, label


class Overrunning(Stream):
    def __len__(self):
        return 3


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.beton"


@pytest.fixture
def photos(tmp_path):
    for at, pixels in enumerate(random_images(40)):
        folder = tmp_path / "photos" / ["10", "9", "cat"][at % 3]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{at:02}.png")
    return tmp_path / "photos"


def stored(path):
    beton = Beton(path)
    return np.stack([stored_image(beton, index) for index in range(len(beton))])


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (PIXELS, np.array(LABELS)),
        (PIXELS, np.array(LABELS, float)[:, None]),
        (TENSORS, torch.tensor(LABELS)),
        (list(PIXELS), LABELS),
        (TensorDataset(TENSORS, torch.tensor(LABELS)), None),
        (TensorDataset(TENSORS / 255, torch.zeros(6)), LABELS),
        ([(Image.fromarray(pixels), label) for pixels, label in zip(PIXELS, LABELS, strict=True)], None),
        ([{"image": pixels, "label": label} for pixels, label in zip(PIXELS, LABELS, strict=True)], None),
        (Stream(), None),
    ],
)
def test_every_kind_of_source_keeps_its_pixels_and_its_numbers(out, source, labels):
    fastood.convert(source, out, labels=labels)
    assert np.array_equal(stored(out), PIXELS)
    assert next(iter(fastood.Loader(out, shuffle=False))).labels.tolist() == LABELS


def test_an_array_gives_the_same_file_as_its_pil_images(out):
    images = [Image.fromarray(pixels).convert("RGBA") for pixels in PIXELS]
    through_pillow = fastood.convert(images, out).read_bytes()
    assert fastood.convert(PIXELS, out).read_bytes() == through_pillow


def test_greys_are_stored_in_three_channels(out):
    assert np.array_equal(stored(fastood.convert(PIXELS[..., 0], out)), PIXELS[..., [0, 0, 0]])


def test_an_array_is_resized_as_pillow_does(out):
    expected = [Image.fromarray(pixels).resize((5, 5), Image.Resampling.BILINEAR) for pixels in PIXELS]
    assert np.array_equal(stored(fastood.convert(PIXELS, out, size=5)), np.stack(expected))


def test_names_are_sorted_and_a_missing_one_is_no_class(out):
    beton = Beton(fastood.convert(PIXELS, out, labels=["dog", "cat", None, "NA", float("nan"), "dog"]))
    assert beton.catalog.classes == ("cat", "dog")
    assert beton.labels.tolist() == [1, 0, -1, -1, -1, 1]


def test_a_torchvision_set_keeps_its_classes_and_labels(photos, out):
    dataset = ImageFolder(photos)
    beton = Beton(fastood.convert(dataset, out))
    assert list(beton.catalog.classes) == dataset.classes
    assert beton.labels.tolist() == dataset.targets


def test_opened_files_are_stored_as_they_decode(photos, out):
    with ExitStack() as stack:
        images = [stack.enter_context(Image.open(path)) for path in sorted(photos.glob("cat/*"))]
        assert np.array_equal(stored(fastood.convert(images, out)), np.stack(images))


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_writes_what_the_command_does(photos, out, cli):
    script = photos.parent / "script.py"
    call = f"fastood.convert({str(photos)!r}, {str(out)!r}, size=8, fit='keep', jpeg=90)"
    script.write_text(f"import fastood\nprint('ran')\n{call}\n")
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "ran\n"
    by_command = out.with_name("command.beton")
    cli("convert", "folder", photos, by_command, "--size", 8, "--fit", "keep", "--jpeg", 90)
    assert out.read_bytes() == by_command.read_bytes()


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_command_reads_a_file_in_pieces(tmp_path, out, cli, monkeypatch, order):
    monkeypatch.setattr("fastood.converters.arrays.PIECE_BYTES", 4 * PIXELS[0].nbytes)
    np.save(tmp_path / "images.npy", np.asarray(PIXELS, order=order))
    np.save(tmp_path / "labels.npy", LABELS)
    assert (
        cli("convert", "array", tmp_path / "images.npy", out, "--labels", tmp_path / "labels.npy").status == 0
    )
    assert np.array_equal(stored(out), PIXELS)
    assert Beton(out).labels.tolist() == LABELS


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-1], lambda content: b"", lambda content: b"PK" * 99]
)
def test_the_command_refuses_a_file_that_is_not_whole(tmp_path, out, cli, damage):
    np.save(path := tmp_path / "images.npy", PIXELS)
    path.write_bytes(damage(path.read_bytes()))
    assert "is not a whole .npy file" in cli("convert", "array", path, out).err


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        (PIXELS / 255, {}, "holds float64"),
        (PIXELS[0], {}, r"has the shape \[8, 10, 3\]"),
        (PIXELS[:0], {}, "has the shape"),
        ([], {}, "would hold 0 images"),
        (PIXELS, {"labels": [0, 1]}, "2 labels, but the array has 6 images"),
        (PIXELS, {"labels": np.eye(6)}, "image 0 has the label .* not one class"),
        (PIXELS, {"labels": np.linspace(0, 1, 6)}, "image 1 has the label 0.2"),
        (PIXELS, {"labels": [-1, 1] * 3}, "only the labels -1 and 1"),
        ([(PIXELS[0], "cat"), (PIXELS[1], "Cat")], {}, "give them one name"),
        ([(TENSORS[0] / 64 - 2, 0)], {}, "Take Normalize out"),
        ([(PIXELS, 0)], {}, "Image 0 of the dataset has the shape"),
        ([(0, PIXELS[0])], {"labels": [0]}, "Image 0 of the dataset is a"),
        ([{"image": PIXELS[0], "species": 1}], {}, "has the keys 'image', 'species'"),
        ([PIXELS[0], PIXELS[1, :5]], {}, 'Pass size=N .* or fit="keep"'),
        (Overrunning(), {}, "more than its 3 items"),
        (iter(PIXELS), {}, "cannot be converted"),
        (".", {"labels": [0]}, "labels do not apply"),
        (PIXELS, {"fit": "kep"}, "Did you mean 'keep'"),
        (PIXELS, {"size": 0}, "size is 0"),
        (PIXELS, {"jpeg": True}, "jpeg is True"),
    ],
)
def test_bad_input_is_refused_and_the_old_file_stays(out, source, keywords, message):
    out.write_bytes(b"old")
    with pytest.raises(fastood.InputError, match=message):
        fastood.convert(source, out, **keywords)
    assert [file.read_bytes() for file in out.parent.iterdir()] == [b"old"]
