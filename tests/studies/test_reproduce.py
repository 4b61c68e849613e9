"""`fastood reproduce`, on a few generated images."""

import re
from statistics import fmean, stdev

import numpy as np
import pytest

from benchmarks import claims
from fastood.analysis.paper_studies import STUDIES
from fastood.runs.folder import Run
from tests import source_layouts as layouts
from tests.support import coloured_images, random_images, write_images

pytestmark = pytest.mark.slow
SMALL = "model.name=small-cnn", "optim.epochs=1", "runtime.compile=false", "runtime.threads=1"


@pytest.fixture
def no_page(monkeypatch):
    """Drawing it takes as long as these studies do."""
    monkeypatch.setattr("fastood.studies.reproduce.write_study", lambda study, path: None)


def finished(output):
    return sorted(str(file.parent.relative_to(output)) for file in output.rglob("metrics.json"))


def percent(run, novel, metric="auroc", score="msp", known="id"):
    rows = {(row["score"], row["known"], row["novel"]): row for row in Run(run).metrics()["rows"]}
    return 100 * rows[score, known, novel][metric]


def squeezed(text):
    return " ".join(text.split())


def test_the_cifar10_study_names_missing_files_then_runs_beside_the_paper(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.studies.reproduce.NOISE_IMAGES", 20)
    root, output = tmp_path / "data", tmp_path / "study"
    words = "reproduce", "cifar10", "--seeds", "0", f"data.root={root}", f"output={output}"
    words += "model.name=small-cnn", "optim.epochs=1", "runtime.compile=false", "eval.scores=[msp,msp+cos]"
    status, _, err = cli(*words)
    assert status == 2 and str(root / "tinyimagenet/test.beton") in err
    assert list(tmp_path.iterdir()) == []

    paths = [("cat",), ("dog",)]
    write_images(root / "cifar10/train.beton", *coloured_images(paths, 20, 1), paths)
    write_images(root / "cifar10/test.beton", *coloured_images(paths, 10, 2), paths)
    write_images(root / "cifar100/test.beton", random_images(15, 3, top=60))
    write_images(root / "tinyimagenet/test.beton", random_images(15, 4, top=160))
    status, out, _ = cli(*words)
    assert status == 0 and "Beside the published figures" in (output / "report.html").read_text()
    assert finished(output) == ["erm/seed-0", "inter_mixup/seed-0", "intra_mixup/seed-0"]
    for departure in (
        "model.name is small-cnn, not resnet18-cifar",
        "epochs is 1, not 100",
        "40 images of 12x12",
    ):
        assert departure in out.partition("This is not the paper's setting")[2]

    rows = Run(output / "erm/seed-0").metrics()["rows"]
    ours = {row["novel"]: 100 * row["auroc"] for row in rows if row["score"] == "msp"}
    mean = np.mean([ours["tinyimagenet"], ours["gaussian"], ours["uniform"]])
    text = " ".join(out.split())
    figures = " ".join(f"{ours[name]:.2f}" for name in ("cifar100", "tinyimagenet", "gaussian", "uniform"))
    published = "83.70 ± 1.66 83.44 ± 1.43 69.91 ± 22.32 87.22 ± 3.08 80.19"
    assert f"erm / msp published {published} ours {figures} {mean:.2f}" in text
    assert "intra_mixup / msp+cos published - 88.85 ± 0.34" in text
    gap = percent(output / "intra_mixup/seed-0", "cifar100") - ours["cifar100"]
    assert f"beats ERM with msp cifar100 +1.08 {gap:+.2f} - 1 -" in text and "no verdict" in text


def test_the_svhn_study_averages_the_papers_seven_sets(cli, no_page, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.studies.reproduce.NOISE_IMAGES", 20)
    root, output, paths = tmp_path / "data", tmp_path / "study", [("cat",), ("dog",)]
    words = "reproduce", "svhn", "--seeds", "0", f"data.root={root}", f"output={output}", *SMALL
    words += ("eval.scores=[msp]",)
    write_images(root / "svhn/train.beton", *coloured_images(paths, 20, 1), paths)
    write_images(root / "svhn/test.beton", *coloured_images(paths, 10, 2), paths)
    status, _, err = cli(*words)
    assert status == 2 and "data.ood.lsun=null" in err and "cifar10/" not in err

    files = "cifar10/test cifar100/test tinyimagenet/test places365-32/val dtd-32/all lsun-32/val"
    for seed, name in enumerate(files.split()):
        write_images(root / f"{name}.beton", random_images(15, seed, top=40 * seed + 40))
    status, out, _ = cli(*words)
    seven = "cifar100", "tinyimagenet", "places365", "textures", "lsun", "gaussian", "uniform"
    mean = fmean(percent(output / "erm/seed-0", name) for name in seven)
    beside = rf"erm / msp published [^a-z]* 92.35 ours [^a-z]* {mean:.2f} [^\d]"
    assert status == 0 and re.search(beside, squeezed(out))

    # The recipe itself also tests on CIFAR-10, which the report's own mean counts and the paper's does not.
    assert cli("eval", output / "erm/seed-0", "data.ood.cifar10=cifar10/test.beton").status == 0
    out = squeezed(cli("report", output / "erm", "--output", tmp_path / "a.md").out)
    eight = fmean(percent(output / "erm/seed-0", name) for name in (*seven, "cifar10"))
    assert f"mean over sets {eight:.2f} [" in out and re.search(beside, out)
    assert f"| AUROC | msp | {mean:.2f} ± " in (tmp_path / "a.md").read_text()


@pytest.fixture(scope="module")
def fine_grained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine-grained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.converters.workers.cpu_count", lambda: 1)
        for name in ("aircraft", "ships"):
            layouts.convert(name, getattr(layouts, name)(folder / "raw" / name), folder / name, "--size", 12)
    files = "imagenet-512/train stanford-dogs-512/all places365-512/val stanford-cars-512/test"
    for seed, name in enumerate(files.split()):
        write_images(folder / f"{name}.beton", random_images(8 if seed else 100, seed), jpeg=90)
    return f"data.root={folder}", *SMALL, "model.pretrained=false", "data.augment.crop=10"


def test_the_aircraft_study_is_a_mean_over_its_splits(cli, fine_grained, no_page, tmp_path, monkeypatch):
    study, words = STUDIES["aircraft"], (f"output={tmp_path}", *fine_grained, "eval.scores=[msp]")
    methods = {name: study.methods[name] for name in ("erm", "ternary_mixoe")}
    with monkeypatch.context() as patch:  # The ships' test has the other methods.
        patch.setitem(STUDIES, "aircraft", study.model_copy(update={"methods": methods}))
        status, out, _ = cli("reproduce", "aircraft", "--seeds", "0", *words)
    assert status == 0 and len(finished(tmp_path)) == 4 * 2

    def ours(splits, metric):
        runs = [tmp_path / f"split{split}/ternary_mixoe/seed-0" for split in splits]
        pairs = [*(("id", name) for name in ("L1", "L2", "L3", "semantic_ood")), ("semantic_ood", "true_ood")]
        means = [fmean(percent(run, novel, metric, known=known) for run in runs) for known, novel in pairs]
        return " ".join(f"{each:.2f}" for each in means)

    auroc = "ternary_mixoe / msp published 93.64 88.78 80.81 88.86 92.93 ours"
    fpr = "ternary_mixoe / msp published 21.11 41.49 49.93 43.27 34.81 ours"
    assert f"{auroc} {ours('1234', 'auroc')}" in squeezed(out)
    assert f"{fpr} {ours('1234', 'fpr95')}" in squeezed(out)
    assert "data.test has 100 images of 12x12, not 3,333 of 512x512" in out

    out = squeezed(cli("report", tmp_path / "split2", tmp_path / "split3").out)
    assert f"{auroc} {ours('23', 'auroc')}" in out and "over 4 splits, and ours over 2" in out


def test_the_ships_study(cli, fine_grained, no_page, tmp_path):
    words = "reproduce", "ships", "--seeds", "0,1", f"output={tmp_path}", *fine_grained, "optim.batch_size=4"
    status, _, err = cli(*words, f"data.root={tmp_path}")
    assert status == 2 and f"data.outliers: {tmp_path}/imagenet-512/train.beton" in err

    status, out, _ = cli(*words, "data.ood.cars=null", "eval.scores=[msp,msp_t]")
    ours = [percent(tmp_path / f"oe/seed-{seed}", "L1", score="msp_t") for seed in (0, 1)]
    line = f"oe / msp_t published 97.86 85.81 96.17 98.61 ours {fmean(ours):.2f} ± {stdev(ours):.2f}"
    assert status == 0 and line in squeezed(out)
    assert "True OOD is dogs, places365 here" in out and "ternary_mixoe 95.55" in squeezed(out)


def test_the_groceries_study_and_a_run_that_was_trained_by_itself(
    cli, no_page, capsys, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastood.converters.workers.cpu_count", lambda: 1)
    monkeypatch.setattr(claims, "FIGURES", tmp_path / "figures")
    monkeypatch.setattr(claims, "DOCS", tmp_path)
    root, runs = tmp_path / "data", tmp_path / "runs"
    download = layouts.groceries(tmp_path / "download", per_class=2)
    layouts.convert("groceries", download, root / "groceries", "--size", 12)
    for seed, name in enumerate(["imagenette-128/train", "dtd-128/all", "ship-photos-128/all"]):
        write_images(root / f"{name}.beton", random_images(8 if seed else 100, seed))
    words = f"data.root={root}", *SMALL, "model.pretrained=false", "data.resize=12", "data.augment.crop=10"
    status, out, _ = cli("reproduce", "groceries", "--seeds", "0", f"output={runs}", *words)
    assert status == 0
    names = "baseline", "mixoe", "mixoe_cut", "oe", "ternary_mixoe", "ternary_mixoe_paper"
    assert finished(runs) == [f"{name}/seed-0" for name in names]
    pairs = [*(("id", name) for name in ("L1", "L2", "L3", "semantic_ood")), ("semantic_ood", "true_ood")]
    ours = " ".join(f"{percent(runs / 'mixoe_cut/seed-0', novel, known=known):.2f}" for known, novel in pairs)
    published = "published, FGVC-Aircraft 94.93 90.51 79.31 89.63 99.27"
    assert f"mixoe (paper's way) / msp {published} ours {ours}" in squeezed(out)
    assert "This is not the setting of groceries" in out and "not 2,640 of 128x128" in out

    assert cli("train", "groceries/oe", "seed=1", f"output={runs / 'alone'}", *words).status == 0
    claims.keep("groceries", runs)
    claims.tables("groceries")
    both = [percent(runs / name, "L1") for name in ("oe/seed-0", "alone")]
    out = capsys.readouterr().out
    assert f"| ours | {fmean(both):.2f} ± {stdev(both):.2f} |" in out and "erm 1, oe 2, mixoe 1" in out
