import json
import pickle
import shutil
from pathlib import Path

import pytest

import fastood
from tests.inspection_line import CLASSES, save_parts
from tests.support import ROOT, random_images, save_all

pytestmark = pytest.mark.slow

USUAL = dict.fromkeys(CLASSES, 25)


def test_a_new_kind_gets_a_folder_and_a_page_without_the_run_s_data(line, cli):
    shutil.rmtree("run/data"), shutil.rmtree("run/features")
    save_parts(Path("today"), USUAL | {"<b>clip": 12}, 1)
    for name in ("0.png", "1.png"):  # The same names in two folders.
        Path("today/<b>clip", f"1-00{name}").rename(Path("today", CLASSES[name == "0.png"], "clip.png"))
    outcome = cli("scan", "run", "today", "--output", "out")
    found = json.loads(Path("out/scan.json").read_text())
    assert outcome.status == 0 and outcome.out.startswith("A new kind") and found["finding"] == "new_kind"
    images = found["groups"][0]["images"]
    assert sum("clip" in each for each in images) == 12 >= len(images) - 2
    assert sorted(each.read_bytes() for each in Path("out/groups/1").iterdir()) == sorted(
        Path(each).read_bytes() for each in images
    )
    assert not set(images) & set(found["oddities"]) and sum(found["verdicts"].values()) == 87
    page = Path("out/index.html").read_text()
    assert "&lt;b&gt;clip" in page and "<b>clip" not in page and page.count("data:image/jpeg") > 14
    assert pickle.loads(pickle.dumps(fastood.Detector.load("run"))).scan("today") == found


def test_a_later_scan_replaces_only_what_it_could_make_again(line, cli):
    save_parts(Path("today"), USUAL | {"clip": 12}, 1), save_parts(Path("quiet"), USUAL, 2)
    for _ in range(2):
        assert cli("scan", "run", "today", "--output", "out").status == 0
    weeded = sorted(Path("out/groups/1").iterdir())[0].rename("weeded.png")
    assert "could not make again" in cli("scan", "run", "quiet", "--output", "out").err
    assert weeded.exists() and len(list(Path("out/groups/1").iterdir())) >= 11
    Path("out/groups/1").rename("photos/clip")
    assert cli("scan", "run", "quiet", "--output", "out").out.startswith("Nothing unusual in 75 images.")
    assert cli("scan", "run", "today", "--output", "out").status == 0
    shutil.rmtree("today/clip")  # Now the copies are all that is left of them.
    assert cli("scan", "run", "quiet", "--output", "out").status == 2
    assert "where its copies would be scanned" in cli("scan", "run", "quiet", "--output", "quiet/out").err


def test_a_darker_camera_is_a_shift_until_it_is_calibrated_which_withdraws_the_forecast(line, cli):
    for seed, name in enumerate(["today", "known"], 1):
        save_parts(Path(name), USUAL, seed, lambda pixels: pixels // 2)
    outcome = cli("scan", "run", "today", "--output", "out")
    assert outcome.out.startswith("A shift: most of these 75 images are darker") and "--from" in outcome.out
    assert "90%, as it is set" in cli("calibrate", "run", "--accept", 0.9).out
    detector = fastood.Detector.load("run")
    assert detector.calibrate(known="known")["detector"]["forecast"] is None
    assert detector.thresholds == fastood.Detector.load("run").thresholds
    assert detector.scan("today")["finding"] == "nothing"
    shown = cli("calibrate", "run", "--accept", 0.95).out
    assert "There is no forecast" in shown and "as it is set" not in shown


def test_one_image_and_a_broken_one(line, cli):
    save_parts(Path("today"), {"nut": 1}, 1)
    Path("today/bad.png").write_text("text")
    assert cli("scan", "run", "today", "--output", "out").status == 2 and not Path("out").exists()
    assert "so few cannot show" in cli("scan", "run", "today", "--output", "out", "--skip-bad").out


def test_a_trained_run_scans_and_an_old_one_says_how_to(trained, cli, tmp_path):
    folder = save_all(tmp_path / "dark", random_images(40, top=30))
    assert fastood.Detector.load(trained).scan(folder)["finding"] == "shift"
    old = shutil.copytree(ROOT / "tests/fixtures/v3/built-run", tmp_path / "old")
    assert f"fastood eval {old}" in cli("scan", old, folder, "--output", tmp_path / "out").err
    assert cli("eval", old).status == cli("scan", old, folder, "--output", tmp_path / "out").status == 0
