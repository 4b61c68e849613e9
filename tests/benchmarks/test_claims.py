"""The kept figures of a study give the tables that its runs do."""

import json
import shutil

import pytest
from PIL import Image
from scipy import stats

from benchmarks import claims
from fastood import InputError
from fastood.analysis.paper_studies import STUDIES, deciding_settings
from tests.analysis.test_claims import run_with
from tests.support import coloured_images, random_images, write_images


def tables_of(text):
    """Of Markdown, by title."""
    return {part.partition("\n")[0]: part.split("\n\n")[1] for part in text.split("### ")[1:]}


@pytest.fixture
def figures(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "FIGURES", tmp_path / "figures")
    monkeypatch.setattr(claims, "DOCS", tmp_path)
    return tmp_path / "figures"


def write_kept(figures, method, aurocs, **settings):
    """A run of the groceries for each of the AUROCs at L3."""
    study = STUDIES["groceries"]
    (folder := figures / "groceries" / study.methods[method]).mkdir(parents=True)
    metadata = {"format": 1, "training_seconds": 90, "processor": "Abacus", "threads": 1, "other_images": []}
    metadata["recipe"] = deciding_settings(study.shipped(method=method)) | settings
    for seed, auroc in enumerate(aurocs):
        content = run_with({"msp": [auroc]}, ["L3"]).model_dump() | metadata | {"seed": seed}
        (folder / f"seed-{seed}.json").write_text(json.dumps(content))


@pytest.mark.slow
def test_an_unfinished_study_says_so_and_gives_verdicts_only_with_intervals(figures, capsys, tmp_path):
    baseline, ternary = [0.70, 0.72, 0.71, 0.6], [0.75, 0.78, 0.76]
    write_kept(figures, "erm", baseline)
    claims.tables("groceries")
    assert "these runs leave 23 untested" in capsys.readouterr().out
    assert Image.open(tmp_path / "groceries.png").width > 1000

    write_kept(figures, "ternary_mixoe", ternary)
    write_kept(figures, "oe", [0.68], **{"optim.epochs": 999})
    claims.tables("groceries")
    out = capsys.readouterr().out
    assert out.startswith(
        "The study is unfinished. Seeds so far, of 5: erm 4, oe 1, mixoe 0, mixoe (paper's way) 0, "
        "ternary_mixoe 3,"
    )
    low, high = (100 * end for end in stats.ttest_rel(ternary, baseline[:3]).confidence_interval())
    assert f"the baseline on hold-outs | 3 | **holds: +5.33 [{low:+.2f}, {high:+.2f}]** |" in out
    assert "| OE is behind the baseline on hold-outs | 1 | no verdict: -2.00 |" in out
    assert "| erm | Abacus | 1 | 4 | 1.5 |" in out
    assert (
        out.partition("Warning: ")[2] == "1 of the 1 runs of oe depart from its recipe: optim.epochs=999.\n"
    )


def test_a_finished_study_has_no_warning(figures, capsys, monkeypatch):
    monkeypatch.setattr(claims, "study_plot", lambda *_: b"")
    for method in STUDIES["groceries"].methods:
        write_kept(figures, method, [0.7, 0.8, 0.9, 0.7, 0.8])
    claims.tables("groceries")
    out = capsys.readouterr().out
    assert out.startswith("The paper has no groceries.") and "Warning" not in out


@pytest.mark.slow
def test_kept_figures_give_the_tables_of_the_runs(cli, figures, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.studies.reproduce.NOISE_IMAGES", 20)
    root, runs, paths = tmp_path / "data", tmp_path / "runs", [("cat",), ("dog",)]
    write_images(root / "cifar10/train.beton", *coloured_images(paths, 20, 1), paths)
    write_images(root / "cifar10/test.beton", *coloured_images(paths, 10, 2), paths)
    for seed, name in enumerate(("cifar100", "tinyimagenet", "other"), 3):
        write_images(root / f"{name}/test.beton", random_images(15, seed))
    words = (
        f"data.root={root}",
        f"output={runs}",
        "model.name=small-cnn",
        "data.augment.first_crop=null",
        "optim.epochs=1",
    )
    words += (
        "runtime.compile=false",
        "optim.batch_size=8",
        "eval.scores=[msp]",
        "detector.calibration=other/test.beton",
    )
    assert cli("reproduce", "cifar10-fast", "--seeds", "0,1", *words).status == 0
    assert "each difference with its 95% interval" in (runs / "report.html").read_text()
    assert cli("report", runs, "--output", tmp_path / "a.md").status == 0

    with pytest.raises(InputError, match="has no figures"):
        claims.tables("cifar10-fast")
    with pytest.raises(InputError, match="no finished run of svhn"):
        claims.keep("svhn", runs)
    claims.keep("cifar10-fast", runs / "erm")
    claims.tables("cifar10-fast")
    assert "of 3: erm 2, inter_mixup 0, intra_mixup 0." in capsys.readouterr().out

    claims.keep("cifar10-fast", runs)
    file = figures / "cifar10-fast/intra_mixup/seed-1.json"
    kept, record = (json.loads(each.read_text()) for each in (file, runs / "intra_mixup/seed-1/run.json"))
    assert str(root) in (runs / "erm/seed-0/metrics.json").read_text()
    assert (
        kept["settings"]["detector"]["calibration"] == "test.beton" and tmp_path.name not in file.read_text()
    )
    assert (kept["training_seconds"], kept["threads"]) == (
        record["training_seconds"],
        record["hardware"]["threads"],
    )
    claims.tables("cifar10-fast")
    out = capsys.readouterr().out
    ours, reported = tables_of(out), tables_of((tmp_path / "a.md").read_text())
    grid = ours.pop("The claims of the intra-class mixup paper, with CIFAR-10 known")
    assert "| Intra-class mixup beats ERM with msp | 2 | " in grid
    assert ours.pop("Training") and len(ours) == 5 and ours.items() <= reported.items()
    changes = "data.augment.first_crop=None, model.name=small-cnn, optim.epochs=1"
    assert f"2 of the 2 runs of erm depart from its recipe: {changes}" in out
    assert "These are not the study's images: data.train has 40 images of 12x12" in out
    assert Image.open(tmp_path / "cifar10-fast.png").width > 1000

    shutil.copytree(runs / "erm", runs / "again")
    with pytest.raises(InputError, match="are both seed 0 of cifar10-fast/erm"):
        claims.keep("cifar10-fast", runs)
    kept["sets"]["cifar100"]["fingerprint"] = "other"
    file.write_text(json.dumps(kept))
    with pytest.raises(InputError, match="different test images"):
        claims.tables("cifar10-fast")
