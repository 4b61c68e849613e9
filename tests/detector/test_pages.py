"""The report, the comparison and the scan, as a browser shows them."""

import json
from pathlib import Path

import numpy as np
import pytest

import fastood
from fastood.detector.comparing.answers import Answers, TwoDetectors
from fastood.detector.comparing.page import render_comparison
from fastood.reporting.page import write_run_page
from tests.browser import browser, is_too_wide, needs_browser, texts
from tests.inspection_line import CLASSES, KEYS, SIZE, parts, save_parts
from tests.support import save_all

pytestmark = [pytest.mark.slow, needs_browser]

USUAL = dict.fromkeys(CLASSES, 25)


@pytest.fixture(scope="module")
def shown():
    with browser() as driver:

        def show(file):
            driver.get(Path(file).absolute().as_uri())
            assert not is_too_wide(driver)
            return driver

        yield show


def test_the_report_leads_with_the_class_and_the_new_kinds_at_the_setting_in_force(line, shown):
    metrics = fastood.Detector.load("run").calibrate(accept=0.9)
    page = shown(write_run_page(Path("run")))
    (caught,) = (
        each["caught"] for each in metrics["detector"]["forecast"]["shares"] if each["accept"] == 0.9
    )
    assert texts(page, "h1")[0].startswith(
        "It names the right class for 100% of known images, and should stop"
    )
    assert texts(page, "td b")[0] == "90%, as it is set"
    assert texts(page, "td b")[1].startswith(f"{caught:.0%}")


def test_the_report_of_a_built_detector_says_nothing_of_training(line, shown):
    text = texts(shown(write_run_page(Path("run"))), "main")[0].lower()
    assert [word for word in ("erm,", "seed", "training", "epoch", "angular") if word in text] == []


def test_the_report_of_random_labels_says_so_and_shows_the_doubtful_ones_first(tmp_path, shown):
    for at, name in enumerate(CLASSES):
        save_all(tmp_path / "photos" / name, parts("bolt", 60, at))
    fastood.build(tmp_path / "photos", tmp_path / "run", size=SIZE, overrides=KEYS)
    page = shown(write_run_page(tmp_path / "run"))
    assert texts(page, "h1")[0].startswith("It cannot tell your classes apart")
    assert texts(page, "h2, h3")[0] == "Doubtful labels"


def comparison(tmp_path, rows):
    """Each row is an image's class, and what the old and the new detector said. Only the new one knows c."""
    labels = np.array([row[0] for row in rows])
    sides = []
    for at, (run, classes) in enumerate([("v1", ["a"]), ("v2", ["a", "c"])], 1):
        answers = [{"class": row[at], "verdict": "known" if row[at] else "semantic_ood"} for row in rows]
        sides.append(Answers.of(run, classes, labels, answers))
    both = TwoDetectors([f"{at}.png" for at in range(len(rows))], labels, *sides)
    (tmp_path / "page.html").write_text(render_comparison(both, lambda row: b""))
    return tmp_path / "page.html"


def test_the_comparison_s_gains_and_losses_add_up_to_its_totals(tmp_path, shown):
    page = shown(comparison(tmp_path, [("a", "a", "a")] * 11 + [("a", "", "a")] * 2 + [("c", "", "")] * 3))
    assert texts(page, "h1") == [
        "Neither is clearly better: v1 is right on 14 of 16 images, and v2 on 13. But only v2 can name 'c'."
    ]
    assert texts(page, "h2") == ["Now wrong: 3", "Now right: 2"]


def test_the_comparison_counts_new_kinds_that_neither_knows(tmp_path, shown):
    page = shown(comparison(tmp_path, [("a", "a", "a")] * 10 + [("z", "a", "")] * 8))
    assert texts(page, "h1") == ["v2 is better: it is right on 18 of 18 images, and v1 on 10."]
    assert "neither knows ('z'), v2 stops 8 and v1 stops 0: 8 gained and 0 lost" in texts(page, ".lead")[0]


def scanned(cli, shown, *options):
    assert cli("scan", "run", "today", "--output", "out", *options).status == 0
    return shown("out/index.html"), json.loads(Path("out/scan.json").read_text())


@pytest.mark.parametrize(("unrelated", "known"), [(5, {}), (40, {}), (20, USUAL)])
def test_a_scan_calls_a_medley_of_other_things_unrelated_and_no_class(line, cli, shown, unrelated, known):
    save_parts(Path("today"), known, 1)
    colours = np.random.default_rng(0).choice([0, 255], (unrelated, 4, 4, 3)).astype(np.uint8)
    save_all(Path("today/others"), colours.repeat(4, 1).repeat(4, 2))
    page, found = scanned(cli, shown)
    assert found["groups"] == []
    assert texts(page, "h1")[0].startswith("Unrelated images")
    assert "fastood build" not in texts(page, "main")[0]


def test_a_scan_says_that_no_new_kind_was_sought_behind_a_shift(line, cli, shown):
    save_parts(Path("today"), USUAL | {"clip": 12}, 1, lambda pixels: pixels // 2)
    assert texts(scanned(cli, shown)[0], "h1")[0].endswith(
        "That would hide any new kind, so none was sought."
    )


def test_a_scan_lists_the_files_that_it_skipped(line, cli, shown):
    (save_parts(Path("today"), USUAL, 1) / "<b>bad.png").write_text("text")
    page, found = scanned(cli, shown, "--skip-bad")
    assert list(found["skipped"]) == ["today/<b>bad.png"]
    assert "today/<b>bad.png: it is not in an image format" in texts(page, "main")[0]
