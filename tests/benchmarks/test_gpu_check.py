import shutil
import sys
from time import monotonic

import numpy as np
import psutil
import pytest
from PIL import Image

from benchmarks import gpu_kit
from benchmarks.stages import Stage, run_stages
from fastood import InputError
from fastood.beton.reader import Beton
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet
from tests.support import pixels_of, random_images


def python(code):
    return [sys.executable, "-u", "-c", code]


@pytest.mark.slow
def test_each_stage_is_saved_as_it_ends_and_none_stops_the_next(tmp_path):
    hangs = "import subprocess; print((child := subprocess.Popen(['sleep', '99'])).pid); child.wait()"
    reads = f"print(open({str(tmp_path / 'summary.md')!r}).read().count('out of time'))"
    stages = [
        # Together they need more time than there is, and that costs the first ones nothing.
        Stage("fails", python("raise SystemExit(3)"), 100),
        Stage("hangs", python(hangs), 7, lambda printed: printed.split()[-1]),
        Stage("reads", python(reads), 9000, lambda printed: printed.split()[-1]),
    ]
    assert not run_stages(stages, monotonic() + 100, "Title", tmp_path)
    rows = [line.strip("| ").split(" | ") for line in (tmp_path / "summary.md").read_text().splitlines()[4:]]
    assert [row[1] for row in rows] == ["failed with status 3", "out of time", "passed"]
    assert rows[2][3] == "1"
    child = int(rows[1][3])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_the_kit_keeps_each_image_with_its_label_in_parts_of_a_limited_size(tmp_path, monkeypatch):
    images, labels = random_images(77, height=32, width=32), np.arange(77) % 2
    samples = [Sample(str(at), images[at], int(labels[at])) for at in range(77)]
    sets, kit = {"set/train": ImageSet(samples, 77, [("a",), ("b",)])}, tmp_path / "kit"
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(images[0]).save(photos / "photo.jpg")
    monkeypatch.setattr(gpu_kit, "_download_wheels", lambda *_: None)
    monkeypatch.setattr(gpu_kit, "NOISE_IMAGES", 3)
    monkeypatch.setattr(gpu_kit, "SHEET_TILES", 50)
    monkeypatch.setattr(gpu_kit, "PART_BYTES", 200_000)
    gpu_kit.gather(sets, photos, "3.12", kit)
    sizes = [sum(file.stat().st_size for file in part.rglob("*.*")) for part in kit.iterdir()]
    assert len(sizes) == 2 and max(sizes) <= 200_000
    gpu_kit.unpack(kit, tmp_path)
    assert Beton(tmp_path / "set/train.beton").labels.tolist() == labels.tolist()
    assert np.array_equal(pixels_of(tmp_path / "set/train.beton"), images)
    shutil.rmtree(kit / "2")
    with pytest.raises(InputError, match="Copy all of its parts"):
        gpu_kit.unpack(kit, tmp_path)
