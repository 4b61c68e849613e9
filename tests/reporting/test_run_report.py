"""The report of one run. Its scores and classes are written here, so every count is known beforehand."""

import html
import json
import re
import shlex
import shutil

import numpy as np
import pytest

from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.results import Result
from fastood.reporting.page import write_run_page
from fastood.reporting.run_tables import matrix_table, mistakes_table, novel_tables
from fastood.reporting.summary import print_detector
from fastood.reporting.table import MISSING, share
from fastood.reporting.thumbnails import known_galleries, novel_galleries
from fastood.system.files import write_npz
from tests.reporting.test_report import Page

pytestmark = pytest.mark.slow
ODD_CLASS, ODD_FILE = '<i>"a&b"', '<u>&"\udcff.png'
# A score and a domain score for each verdict. The unrelated image has the highest score of all.
PASS, NEW, UNRELATED = (2.0, 1.0), (-1.0, 1.0), (3.0, -1.0)
IMAGES = [
    *[("id", "cat", "cat", PASS)] * 5,
    ("id", "cat", "cat", NEW),
    ("id", "cat", ODD_CLASS, UNRELATED),
    ("id", "cat", ODD_CLASS, PASS),
    *[("id", ODD_CLASS, ODD_CLASS, PASS)] * 2,
    *[("L2", "fox", "cat", PASS)] * 3,
    *[("L2", "fox", ODD_CLASS, NEW)] * 4,
    ("L2", "elk", "cat", UNRELATED),
    *[("noise", "", "cat", UNRELATED)] * 3,
    ("noise", "", "cat", PASS),
]


def run_of(trained, folder, images, untested=(), **detector):
    """A copy of a run that has scored these images, from a beton that is gone."""
    shutil.copytree(trained, folder)
    sets, labels, predictions, scores = map(np.array, zip(*images, strict=True))
    names = [ODD_FILE if at == 7 else f"{at}.jpg" for at in range(len(sets))]
    columns = {"set": sets, "label": labels, "prediction": predictions, "name": names}
    columns |= {"file": ["gone.beton"] * len(sets), "index": np.arange(len(sets))}
    columns |= {"energy": scores[:, 0], "msp": scores[:, 1]}
    write_npz(folder / "scores.npz", {name: np.array(values) for name, values in columns.items()})
    np.savez(folder / "margins.npz", cos=np.zeros(len(sets)), l2_margin=np.ones(len(sets)))
    metrics = json.loads((folder / "metrics.json").read_text())
    metrics["sets"] = {
        name: {"count": int(sum(sets == name)), "fingerprint": name} for name in dict.fromkeys(sets)
    }
    pools = {"L2": "semantic_ood", "noise": "true_ood"}
    sides = {*sets, *(pools[name] for name in pools if name in sets)}
    metrics["classes"] = sorted({*labels[sets == "id"].tolist(), *predictions.tolist(), *untested})
    metrics["rows"] = [row for row in metrics["rows"] if {row["known"], row["novel"]} <= sides]
    metrics["settings"]["eval"]["scores"] = ["energy", "msp"]
    metrics["detector"] = {"score": "energy", "domain_score": "msp", "upper": 0.5, "domain": 0.25} | detector
    metrics["accuracy"] = np.mean((labels == predictions)[sets == "id"])
    verdicts = {"known": PASS, "semantic_ood": NEW, "true_ood": UNRELATED}
    metrics["confusion"] = {
        pools.get(name, name): {
            key: int((scores[sets == name] == each).all(1).sum()) for key, each in verdicts.items()
        }
        for name in (metrics["sets"] if metrics["detector"]["upper"] else ())
    }
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    acceptance = {"images": 50, "low": 0.9, "high": 0.99}
    return run_of(trained, tmp_path_factory.mktemp("one") / "run", IMAGES, acceptance=acceptance)


def test_it_leads_with_how_well_it_works_and_repeats_no_pool(cli, run, tmp_path):
    status, out, _ = cli("report", run, "--output", tmp_path / "a.md")
    lines = [
        "It names the right class for 80% of known images, and stops 62% of the images of the held-out "
        "classes.",
        "8 of 10 known test images (80.0%) got the right class.",
        "8 of 10 known test images (80.0%) passed as known. Of the rest, 1 was called a new kind and 1 was "
        "called unrelated.",
        "4 of 8 images of new kinds (50.0%) were called a new kind. Of the rest, 3 passed as known and 1 was "
        "called unrelated.",
        "3 of 4 images from other data sets (75.0%) were called unrelated. Of the rest, 1 passed as known.",
    ]
    markdown = (tmp_path / "a.md").read_text()
    for text in (out, markdown):
        assert [line.removeprefix("- ") for line in text.splitlines() if line][:5] == lines
        assert text.index("expect 90.0% to 99.0%") < text.index("AUROC")
        assert not re.search(r"^\|? ?(semantic|true)_ood|\| All \||the pool of", text, re.MULTILINE)
    assert "a set that is near the known classes may fairly be called a new kind" in out
    assert status == 0 and r'<u>&"\udcff.png' in out and r'| &lt;u&gt;&amp;"\\udcff.png | cat |' in markdown


def test_tables_count_verdicts_and_classes(run):
    judged = JudgedImages(Result(run))
    verdicts, classes = novel_tables(judged)
    assert verdicts.sections[0] == [
        ["fox (L2)", "3", "4", "0", "57.1%"],
        ["elk (L2)", "0", "0", "1", "0.0%"],
        ["noise", "1", "0", "3", "75.0%"],
    ]
    assert classes.sections[0] == [["fox (L2)", "cat", "3", "3"], ["", ODD_CLASS, "4", "0"]]
    rows = matrix_table(judged.class_matrix(20)).sections[0]
    assert rows == [[f"1 {ODD_CLASS}", "2", "0", "100.0%"], ["2 cat", "2", "6", "75.0%"]]


def test_a_class_without_test_images_keeps_its_row(trained, tmp_path):
    matrix = JudgedImages(Result(run_of(trained, tmp_path / "run", IMAGES, ["rare"]))).class_matrix(20)
    assert matrix_table(matrix).sections[0][2] == ["3 rare", "0", "0", "0", MISSING]


def test_galleries_follow_both_gates(run):
    judged = JudgedImages(Result(run))
    wrong, rejected, _, noise = (
        [(each.source, each.verdict) for each in gallery.thumbnails]
        for gallery in (*known_galleries(judged), *novel_galleries(judged))
    )
    assert wrong == [(ODD_FILE, "known"), ("6.jpg", "true_ood")]
    assert rejected == [("6.jpg", "true_ood"), ("5.jpg", "semantic_ood")]
    assert noise[:2] == [("21.jpg", "known"), ("18.jpg", "true_ood")]


def test_the_page_has_each_gate_and_keeps_names_as_text(run):
    page = Page(path := write_run_page(run))
    assert "<h1>It names the right class for 80% of known images, and stops 62%" in path.read_text()
    assert not page.tags & {"i", "u"} and ODD_CLASS in page.text and r'<u>&"\udcff.png' in page.text
    assert re.findall(r'class="(none|right|wrong)"[^>]*>(\d+)<', path.read_text()) == [
        ("right", "2"),
        ("none", "0"),
        ("wrong", "2"),
        ("right", "6"),
    ]
    first, second = (svg.decode() for svg in page.images("svg")[:2])
    assert ">msp<" in first and "domain 0.25" in first and ">energy<" in second and "upper 0.5" in second


def test_known_images_alone(cli, trained, tmp_path):
    out = cli("report", run_of(trained, tmp_path / "run", IMAGES[:10])).out
    assert "80% of known images. How many new kinds it will stop has not been tested." in out


def test_without_thresholds_the_advice_names_the_folder(cli, trained, tmp_path):
    run = run_of(
        trained,
        tmp_path / "my RUN",
        IMAGES,
        upper=None,
        domain=None,
        findings=[{"kind": "no_validation"}],
    )
    for text in (cli("report", run).out, html.unescape(write_run_page(run).read_text())):
        assert "80% of known images. It has no thresholds" in text and "wrongly rejected" not in text
        assert f"fastood calibrate {shlex.quote(str(run))} --known" in text and "assed as known" not in text


def test_a_thousand_classes_give_small_tables(trained, tmp_path):
    images = [("id", f"c{at}", f"c{at}", PASS) for at in range(1000)]
    images += [("id", f"c{at}", f"c{at + 500}", PASS) for at in range(30) for _ in range(at + 1)]
    images += [("id", "c29", "c999", PASS)]
    images += [("L2", f"n{at}", f"c{at}", PASS if at == 77 else NEW) for at in range(100)]
    images += [("noise", "", f"c{at}", UNRELATED) for at in range(200)]
    judged = JudgedImages(Result(run_of(trained, tmp_path / "run", images)))
    matrix = judged.class_matrix(20)
    assert set(matrix.classes) == {f"c{at + more}" for at in range(20, 30) for more in (0, 500)}
    assert matrix_table(matrix).sections[0][9] == ["10 c29", *"0" * 9, "1", *"0" * 9, "30", "1", "3.1%"]
    (mistakes,) = mistakes_table(judged).sections
    assert len(mistakes) == 20 and mistakes[0] == ["c29", "c529", "30", "93.8%"]
    verdicts, classes = novel_tables(judged)
    assert len(verdicts.sections[0]) == 21 and verdicts.sections[0][0][0] == "n77 (L2)"
    assert classes.sections[-1][3:] == [["", "(197 other classes)", "197", "0"]]
    assert [len(gallery.thumbnails) for gallery in known_galleries(judged)] == [16]


def test_a_run_without_file_names_takes_them_from_its_beton(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    with np.load(run / "scores.npz") as arrays:
        columns = dict(arrays)
    columns["prediction"] = columns["label"].copy()
    columns["prediction"][20], name = "elk", columns.pop("name")[20]
    write_npz(run / "scores.npz", columns)
    for pictures in (True, False):
        (only,) = known_galleries(JudgedImages(Result(run)), pictures=pictures)[0].thumbnails
        assert only.source == name == f"{columns['index'][20]}.png" and only.png


def test_training_and_the_report_round_a_share_alike(trained, capsys):
    content = json.loads((trained / "metrics.json").read_text())
    content["confusion"] = {
        name: {"known": 49_999, "semantic_ood": 1, "true_ood": 0} for name in ("id", "L1")
    }
    print_detector(content, trained)
    assert re.findall(r"49,999 +1 +0 +(\S+)", capsys.readouterr().out) == ["99.9%", "0.1%"]


def test_a_share_is_not_rounded_to_all_or_none():
    assert [share(count, 50_000) for count in (0, 1, 49_999, 50_000)] == ["0.0%", "0.1%", "99.9%", "100.0%"]
