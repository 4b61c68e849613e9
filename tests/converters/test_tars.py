"""Tars that are damaged, joined, unsorted or oddly named."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
import webdataset

from fastood.beton.pictures import stored_image
from fastood.converters import webdataset as converter
from tests.converters.support import IMAGES, PNGS, classes_of, names_of, png, put, tar

CLASSES = ["0", "1"] * 6
SAMPLE_BYTES = 2048  # Two headers, and a block each for the image and the label.


def samples(key=str, count=12):
    members = []
    for at in range(count):
        members += [(f"{key(at)}.png", PNGS[at]), (f"{key(at)}.cls", CLASSES[at])]
    return members


def pixels_and_classes(beton):
    return np.stack([stored_image(beton, at) for at in range(len(beton))]).tolist(), classes_of(beton)


def zeroed(content, start, end):
    return content[:start] + bytes(end - start) + content[end:]


def flipped(content, at):
    changed = bytearray(content)
    changed[at] ^= 1
    return bytes(changed)


@pytest.fixture
def shard(tmp_path):
    return lambda content, name="a.tar": ("webdataset", put(tmp_path / name, content))


SOUND = tar(samples())
WHOLE = {
    "dotted": tar(samples(lambda at: f"{['cat', 'dog'][at % 2]}.{at}")),
    "dotted beside plain": tar(samples(lambda at: "x" + ".a" * at)),
    "roboflow": tar(samples(lambda at: f"./photo_jpg.rf.{'abcdefghijkl'[at]}")),
    "unsorted": tar(sorted(samples(), key=lambda member: member[0][-3:])),
    "joined": tar(samples()[:12]) + tar(samples()[12:]),
    "joined with equal keys": tar(samples(lambda at: at % 6)[:12]) + tar(samples(lambda at: at % 6)[12:]),
    "joined and packed": tar(samples()[:12], "w:gz") + tar(samples()[12:], "w:gz"),
    "bzip2": tar(samples(), "w:bz2"),
    "without padding": SOUND[: 12 * SAMPLE_BYTES + 1024],
    "with metadata": tar([("__meta__/0.png", PNGS[0]), ("__MACOSX/1.png", ""), *samples()]),
}
DAMAGED = {
    "zeroed end": zeroed(SOUND, 6 * SAMPLE_BYTES, len(SOUND)),
    "zeroed sample": zeroed(SOUND, SAMPLE_BYTES, 2 * SAMPLE_BYTES),
    "zeroed label": zeroed(SOUND, SAMPLE_BYTES - 1024, SAMPLE_BYTES),
    "wholly zeroed": bytes(len(SOUND)),
    "name": flipped(SOUND, SAMPLE_BYTES),
    "last name": flipped(SOUND, 12 * SAMPLE_BYTES - 1024),
    "checksum": flipped(gzip.compress(SOUND, mtime=0), -6),
    "cut in a joined part": (SOUND + SOUND)[: len(SOUND) + SAMPLE_BYTES],
}


@pytest.mark.parametrize("form", WHOLE)
def test_every_image_gets_its_label(converted, shard, form):
    assert pixels_and_classes(converted(*shard(WHOLE[form]))) == (IMAGES.tolist(), CLASSES)


@pytest.mark.parametrize("fault", DAMAGED)
def test_damage_names_the_shard(refusal, shard, fault):
    assert "a.tar is cut short, damaged" in refusal(*shard(DAMAGED[fault]), "--skip-bad")


def test_dotted_names_without_labels_lose_no_image(converted, shard):
    assert len(converted(*shard(tar([(f"cat.{at}.png", PNGS[at]) for at in range(3)])))) == 3


def test_a_linked_file_counts(converted, shard):
    content = io.BytesIO(tar(samples(count=2)[:3]))
    with tarfile.open(fileobj=content, mode="a") as archive:
        link = tarfile.TarInfo("1.cls")
        link.type = tarfile.LNKTYPE
        link.linkname = "0.cls"
        archive.addfile(link)
    assert classes_of(converted(*shard(content.getvalue()))) == ["0", "0"]


@pytest.mark.parametrize(
    "fields",
    [
        lambda image, label: {"png": image, "cls": label},
        lambda image, label: {"input.png": image, "output.cls": np.int64(label)},
        lambda image, label: {"png.gz": image, "cls.gz": float(label)},
        lambda image, label: {"img": png(image), "label.txt": str(label)},
        lambda image, label: {"png": image, "json": {"meta": {"label": label}}},
        lambda image, label: {"png": image, "cls": label, "json": {"label": "a word"}},
    ],
)
def test_fields_as_the_library_writes_them(converted, tmp_path, fields):
    with webdataset.ShardWriter(str(tmp_path / "train-%06d.tar"), maxcount=5, verbose=0) as writer:
        for at in range(12):
            writer.write({"__key__": f"{at:03}", **fields(IMAGES[at], at % 2)})
    assert pixels_and_classes(converted("webdataset", tmp_path)) == (IMAGES.tolist(), CLASSES)


def test_shards_indexed_by_workers_give_the_same_bytes(converted, tmp_path, monkeypatch):
    put(tmp_path / "1.tar", tar(samples()[:12]))
    put(tmp_path / "2.tar", tar(samples()[12:]))
    alone = converted("webdataset", tmp_path).path.read_bytes()
    monkeypatch.setattr(converter, "MIN_POOLED_BYTES", 0)
    monkeypatch.setattr(converter, "cpu_count", lambda: 2)
    assert converted("webdataset", tmp_path).path.read_bytes() == alone


def with_field(field, values):
    return [each for at, value in enumerate(values) for each in (samples()[2 * at], (f"{at}.{field}", value))]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (with_field("txt", "abab"), "but has 'txt'"),
        (with_field("pyd", [b"\x80\x04\0", b"\x80\x04\1"]), "but has 'pyd'"),
        (with_field("json", [json.dumps({"label": [1, 2]})]), "is not one class"),
        (with_field("cls", ["\0"]), "is not one class"),
        ([(f"{'ab'[at % 2]}/{at}.png", PNGS[at]) for at in range(4)], "but has 'folder'"),
        ([("images/0.png", PNGS[0]), ("labels/0.cls", "1")], "labels without an image"),
        ([("0.png", PNGS[0]), ("labels.csv", "file,class")], "holds labels.csv"),
    ],
)
def test_labels_that_are_not_understood_are_refused(refusal, shard, members, message):
    assert message in refusal(*shard(tar(members)), "--skip-bad")


def test_captions_are_no_labels(converted, shard):
    assert classes_of(converted(*shard(tar(with_field("txt", ["A cat.", "A dog."]))))) == [None, None]


def test_folders_may_be_the_labels(converted, shard):
    content = tar([(f"{'ab'[at % 2]}/{at}.png", PNGS[at]) for at in range(4)])
    assert classes_of(converted(*shard(content), "--label", "folder")) == list("abab")


def test_folders_may_be_the_splits(converted, shard):
    content = tar(samples(lambda at: f"{['train', 'test'][at % 2]}/{at}", count=3))
    assert names_of(converted(*shard(content), "--split", "test")) == ["a.tar/test/1.png"]


STEREO = tar([("0.left.png", PNGS[0]), ("0.right.png", PNGS[1]), ("0.cls", "1")])


def test_two_images_in_a_sample_are_refused(refusal, shard):
    assert "Choose one with --image" in refusal(*shard(STEREO))


def test_image_chooses_among_a_samples_images(converted, shard):
    assert names_of(converted(*shard(STEREO), "--image", "right.png")) == ["a.tar/0.right.png"]
