import base64
import csv
import io
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from statistics import fmean, pstdev
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from sklearn.metrics import roc_auc_score

import fastood
from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.results import Result
from fastood.analysis.study import load_study
from fastood.recipe import Recipe
from fastood.reporting.formats import write_study
from fastood.reporting.page import write_run_page
from fastood.reporting.paper_layouts import held_out_table, intra_class_tables, mean_aurocs, ternary_tables
from fastood.reporting.thumbnails import novel_galleries
from fastood.runs.folder import Run
from fastood.studies.plan import plan_sweep
from fastood.studies.sweep import run_sweep
from tests.support import LEVELS, PATHS, coloured_images, random_images, toy_recipe, write_images

pytestmark = pytest.mark.slow
SETS = ("L1", "L2", "noise", "dark")
NASTY = r"=<script>a|b_&%#$\frac$[red]*名"


@pytest.fixture(scope="module", autouse=True)
def quick_runs():
    """Drawing its page takes longer than a toy run does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.evaluation.finish.write_run_page", lambda folder: None)
        yield


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    overrides = [f"output={folder}", "eval.scores=[msp,msp+cos]", "eval.balance_true_ood=true"]
    run_sweep(plan_sweep([str(data / "recipe.yaml")], [0, 1, 2], overrides, ["method.name=oe,erm"]))
    return folder


def runs_of(study, method):
    return sorted(study.glob(f"recipe/method.name={method}/seed-*"))


def metric(folder, novel, name="auroc", score="msp", known="id"):
    rows = Run(folder).metrics()["rows"]
    return next(
        row[name] for row in rows if (row["score"], row["known"], row["novel"]) == (score, known, novel)
    )


def read_csv(path):
    rows = csv.DictReader(io.StringIO(path.read_text()))
    return {(row["group"], row["score"], row["known"], row["novel"], row["metric"]): row for row in rows}


def relabelled(study, folder, *overrides):
    """A copy of a run that claims other settings."""
    shutil.copytree(runs_of(study, "erm")[0], folder)
    (folder / "recipe.yaml").write_text(Recipe.from_yaml(folder / "recipe.yaml", overrides).to_yaml())
    return folder


def labels(*folders):
    return [[group.label for group in each.groups] for each in load_study(folders).comparisons]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text

    def images(self, kind):
        return [
            base64.b64decode(each.partition(",")[2]) for each in self.sources if f"image/{kind}" in each[:20]
        ]


def test_figures_are_the_means_of_the_runs_metrics(cli, study, tmp_path):
    status, out, _ = cli("report", study, "--output", tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert status == 0
    for (group, score, known, novel, name), row in rows.items():
        if name == "accuracy":
            values = [Run(run).metrics()["accuracy"] for run in runs_of(study, group)]
        else:
            sets = SETS if novel == "mean(L1, L2, noise, dark)" else [novel]
            values = [
                np.mean([metric(run, s, name, score, known) for s in sets]) for run in runs_of(study, group)
            ]
        assert (float(row["mean"]), float(row["std"])) == pytest.approx(
            (np.mean(values), np.std(values, ddof=1))
        )
        if name in ("auroc", "accuracy"):
            assert float(row["low"]) <= float(row["mean"]) <= float(row["high"])
            assert row["covers"] == "test images and seeds"
    assert len(rows) == 2 * (1 + 2 * 8 * 5)
    ours, theirs = (rows[group, "msp", "id", "L2", "auroc"] for group in ("oe", "erm"))
    assert float(ours["difference"]) == pytest.approx(float(ours["mean"]) - float(theirs["mean"]))
    assert (ours["baseline"], theirs["difference"]) == ("erm", "")
    assert f"{100 * float(ours['mean']):.2f} ± {100 * float(ours['std']):.2f}" in out


def test_the_baseline_is_a_label_or_a_folder(cli, study):
    for name in ("oe", study / "recipe/method.name=oe"):
        assert (
            "Differences are from oe, paired by test image and by seed."
            in cli("report", study, "--baseline", name).out
        )


def test_it_says_when_seeds_are_not_covered_or_not_paired(cli, study):
    assert "an interval covers test images only" in cli("report", runs_of(study, "oe")[0]).out
    out = cli("report", *runs_of(study, "erm"), *runs_of(study, "oe")[:2]).out
    assert "except for oe, whose seeds differ" in out and "test images only" not in out


def test_identical_scores_are_within_noise(study, tmp_path):
    folders = [relabelled(study, tmp_path / rate, f"optim.lr={rate}") for rate in ("0.1", "0.2")]
    gap = list(load_study(folders).comparisons[0].accuracy.values())[1].difference
    assert (gap.centre, gap.verdict) == (0, "within noise")


def test_labels_hold_only_what_differs(study, tmp_path):
    settings = [
        ["method.name=mixoe", "method.beta=10"],
        ["method.name=mixoe", "method.beta=2"],
        ["method.name=mixoe", "method.beta=2", "seed=1", "data.source=streamed", "data.root=/moved"],
        ["method.name=oe"],
        ["data.outliers=null"],
    ]
    for at, overrides in enumerate(settings):
        relabelled(study, tmp_path / f"a/{at}", *overrides)
    assert labels(tmp_path / "a") == [["erm", "oe", "mixoe beta=2", "mixoe beta=10"]]
    relabelled(study, tmp_path / "b", "method.name=oe", "optim.epochs=9")
    assert labels(tmp_path / "a/4", tmp_path / "b") == [["erm epochs=2", "oe epochs=9"]]
    relabelled(study, tmp_path / "c", "data.outliers=null", "data.source=streamed")
    assert labels(tmp_path / "a/4", tmp_path / "c") == [["erm source=auto", "erm source=streamed"]]


def test_a_copy_is_not_a_second_seed_and_unfinished_runs_are_named(study, tmp_path):
    relabelled(study, tmp_path / "copy")
    (relabelled(study, tmp_path / "stopped", "seed=7") / "metrics.json").unlink()
    (tmp_path / "circle").symlink_to(tmp_path)
    found = load_study([study, study / "recipe", tmp_path])
    assert [group.seeds for group in found.comparisons[0].groups] == [[0, 1, 2]] * 2
    assert "copy repeats the settings and seed" in found.warnings[0]
    assert found.warnings[1:] == [f"Left out as unfinished: '{tmp_path}/stopped'."]


def test_seeds_from_different_pretrained_weights_get_a_warning(study, tmp_path):
    file = relabelled(study, tmp_path / "later", "seed=7") / "run.json"
    assert load_study([study, tmp_path]).warnings == []
    file.write_text(json.dumps(json.loads(file.read_text()) | {"model": {"revision": "a" * 40}}))
    assert "erm began from different commits" in load_study([study, tmp_path]).warnings[0]


def test_runs_on_other_test_data_are_not_compared(cli, study, tmp_path):
    other = relabelled(study, tmp_path / "other", "optim.lr=0.5")
    assert (
        cli("eval", other, f"data.ood.dark={write_images(tmp_path / 'd.beton', random_images(17, 9))}").status
        == 0
    )
    assert labels(study, other) == [["erm", "oe"], ["erm"]]
    assert "different test data (in 'dark')" in cli("report", study, other).out
    write_study(load_study([runs_of(study, "oe")[0], other]), tmp_path / "a.html")
    assert "Test data 2 of 2" in Page(tmp_path / "a.html").text


def test_faults_end_as_short_messages(cli, study, tmp_path):
    broken, later = relabelled(study, tmp_path / "broken"), relabelled(study, tmp_path / "later")
    (broken / "scores.npz").write_bytes((broken / "scores.npz").read_bytes()[:200])
    (later / "metrics.json").write_text(json.dumps({"format": 99}))
    (tmp_path / "empty").mkdir()
    for words, message in [
        ([tmp_path / "gone"], "is not a folder"),
        ([tmp_path / "empty"], "no run in or below"),
        ([broken], f"fastood eval {broken}"),
        ([later], "Upgrade fastood"),
        ([study, "--baseline", "erm2"], "Did you mean 'erm'?"),
        ([study, "--score", "odin"], "no score 'odin'"),
        ([study, "--output", runs_of(study, "oe")[0] / "metrics.json"], "the suffix chooses the format"),
    ]:
        status, out, err = cli("report", *words)
        assert (status, out) == (2, "") and message in err


def test_the_papers_tables_and_the_held_out_classes(study):
    (comparison,), runs = load_study([study]).comparisons, runs_of(study, "oe")
    hierarchy, semantic = ternary_tables(comparison)
    means = [
        100 * np.mean([metric(run, "semantic_ood", name) for run in runs]) for name in ("auroc", "fpr95")
    ]
    assert hierarchy.header[2:] == ["L1", "L2", "All"] and len(semantic.sections) == 2
    assert hierarchy.sections[0][1][-1] == "{:.2f} / {:.2f}".format(*means)

    angles, _, with_cos = intra_class_tables(comparison)
    each = [Run(run).metrics()["separability"][name] for run in runs for name in SETS]
    mean = {key: fmean(of[key] for of in each) for key in each[0]}
    apart = (mean["mean_out"] - mean["mean_in"]) ** 2 / (mean["std_out"] ** 2 + mean["std_in"] ** 2)
    assert angles.sections[0][1][-1] == f"{apart:.3f}" != f"{mean['separability']:.3f}"
    plus = [100 * fmean(metric(run, name, score="msp+cos") for run in runs) for name in SETS]
    assert with_cos.sections[0][1][3] == f"{fmean(plus):.2f} ± {pstdev(plus):.2f}"
    assert mean_aurocs([comparison])["oe"]["msp+cos"] == pytest.approx(fmean(plus) / 100)

    areas = []
    for table in (np.load(run / "scores.npz") for run in runs):
        rows = (table["set"] == "id") | (table["label"] == "fox")
        areas.append(100 * roc_auc_score(table["set"][rows] == "id", table["msp"][rows]))
    fox = next(row for row in held_out_table(comparison).sections[0] if row[0] == "fox")
    assert [fox[1], fox[2], fox[4]] == ["L2", "35", f"{np.mean(areas):.2f} ± {np.std(areas, ddof=1):.2f}"]


def test_the_page_stands_alone_and_opens_with_the_result(study, tmp_path):
    write_study(load_study([study]), tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    means = {m: np.mean([metric(run, s) for run in runs_of(study, m) for s in SETS]) for m in ("erm", "oe")}
    best = max(means, key=means.get)
    assert (
        f"<h1>{best} has the highest mean AUROC, {100 * means[best]:.1f}%."
        in (tmp_path / "a.html").read_text()
    )
    assert f"Its lead of {100 * abs(means['erm'] - means['oe']):.1f} points over" in page.text
    assert all(each.startswith("data:image/") for each in page.sources)
    assert not page.tags & {"script", "link", "iframe"}
    # Two of the result, seven ROC plots and Figure 2; a group has three plots, its inputs and 32 thumbnails.
    assert (len(page.images("svg")), len(page.images("png"))) == (2 + 7 + 1 + 2 * 3, 2 * 33)
    assert f"torch {Run(runs_of(study, 'oe')[0]).record()['versions']['torch']}" in page.text


@pytest.mark.parametrize("jpeg", [None, 100])
def test_thumbnails_are_the_top_images_of_an_unchanged_file(cli, study, tmp_path, jpeg):
    images = np.tile(random_images(12, 7, 1, 1), (1, 12, 12, 1))
    file, run = write_images(tmp_path / "x.beton", images, jpeg=jpeg), relabelled(study, tmp_path / "run")
    assert cli("eval", run, f"data.ood.dark={file}").status == 0
    table = np.load(run / "scores.npz")
    top = np.argmax(table["msp"][table["set"] == "dark"])
    first = novel_galleries(JudgedImages(Result(run)))[-1].thumbnails[0]
    assert first.source == f"{top}.png"
    assert np.abs(np.array(Image.open(io.BytesIO(first.png)), int) - images[top]).max() <= (3 if jpeg else 0)

    write_images(file, images[::-1], jpeg=jpeg)
    galleries = novel_galleries(JudgedImages(Result(run)))
    assert [each.problem is None for each in galleries] == [True, True, True, False]
    file.unlink()
    assert f"No pictures: {file} is gone" in Page(write_run_page(run)).text


def test_a_run_with_no_novel_set_and_no_thresholds(cli, data, tmp_path):
    images, labels = coloured_images(PATHS, [1, 0, 0, 0, 0, 0], 5)  # One test image cannot be halved.
    test = write_images(tmp_path / "one.beton", images, labels, PATHS, LEVELS)
    keys = f"data.test={test}", "data.holdout={}", "data.ood={}", "data.val_fraction=0"
    run = tmp_path / "run"
    fastood.fit(toy_recipe(data, f"output={run}", *keys))
    assert "There is no novel set" in cli("report", run).out
    assert f"{Run(run).metrics()['accuracy']:.0%} of known images" in Page(write_run_page(run)).text


def test_names_stay_text_in_every_format(cli, data, tmp_path):
    paths = [(group, NASTY if name == "fox" else name) for group, name in PATHS]
    for name, count, seed in (("train", 10, 1), ("test", 5, 2)):
        write_images(tmp_path / f"{name}.beton", *coloured_images(PATHS, count, seed), paths, LEVELS)
    run, recipe = tmp_path / "<i>run", yaml.safe_load(toy_recipe(data).to_yaml())
    recipe["output"] = str(run)
    recipe["data"] |= {name: str(tmp_path / f"{name}.beton") for name in ("train", "test")}
    recipe["data"] |= {"holdout": {"class": [NASTY]}, "ood": {NASTY + "\x1b": str(data / "noise.beton")}}
    fastood.fit(Recipe.model_validate(recipe))
    for suffix in ("html", "md", "csv", "tex"):
        status, out, _ = cli("report", run, "--output", tmp_path / f"a.{suffix}")
        assert status == 0 and NASTY + r"\x1b" in out and "\x1b" not in out

    page = Page(tmp_path / "a.html")
    assert not page.tags & {"script", "i"} and NASTY in page.text and str(run) in page.text
    assert any(NASTY in "".join(ElementTree.fromstring(svg).itertext()) for svg in page.images("svg"))
    assert r"| =&lt;script&gt;a\|b\_&amp;%\#\$\\frac\$\[red\]\*名\\x1b |" in (tmp_path / "a.md").read_text()
    latex = (tmp_path / "a.tex").read_text()
    assert r"\textgreater{}a\textbar{}b\_\&\%\#\$\textbackslash{}frac\${[}red{]}{*}" in latex
    assert not re.search(r"(?<!\\)[_#]|\\frac", latex)
    assert ("erm", "msp", "id", f"'{NASTY}\\x1b", "auroc") in read_csv(tmp_path / "a.csv")


def test_reports_need_no_torch(study, tmp_path):
    code = "import sys, fastood.cli\ntry: fastood.cli.main()\nfinally: assert 'torch' not in sys.modules"
    words = "report", runs_of(study, "oe")[0], "--output", tmp_path / "a.html"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
