"""The kept figures of a study give the tables that its runs do."""

import json
import shutil

import pytest
from PIL import Image

from benchmarks import claims
from fastood import InputError
from tests.support import coloured_images, random_images, write_images

pytestmark = pytest.mark.slow


def tables_of(text):
    """Of Markdown, by title."""
    return {part.partition("\n")[0]: part.split("\n\n")[1] for part in text.split("### ")[1:]}


def test_kept_figures_give_the_tables_of_the_runs(cli, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.workflows.reproduce.NOISE_IMAGES", 20)
    monkeypatch.setattr(claims, "FIGURES", figures := tmp_path / "figures")
    monkeypatch.setattr(claims, "DOCS", tmp_path)
    root, runs, paths = tmp_path / "data", tmp_path / "runs", [("cat",), ("dog",)]
    write_images(root / "cifar10/train.beton", *coloured_images(paths, 20, 1), paths)
    write_images(root / "cifar10/test.beton", *coloured_images(paths, 10, 2), paths)
    for seed, name in enumerate(("cifar100", "tinyimagenet", "other"), 3):
        write_images(root / f"{name}/test.beton", random_images(15, seed))
    words = f"data.root={root}", f"output={runs}", "model.name=small-cnn", "optim.epochs=1"
    words += "runtime.compile=false", "eval.scores=[msp]", "detector.calibration=other/test.beton"
    assert cli("reproduce", "cifar10", "--seeds", "0,1", *words).status == 0
    assert "each difference with its 95% interval" in (runs / "report.html").read_text()
    assert cli("report", runs, "--output", tmp_path / "a.md").status == 0

    with pytest.raises(InputError, match="has no figures"):
        claims.tables("cifar10")
    with pytest.raises(InputError, match="no finished run of svhn"):
        claims.keep("svhn", runs)
    claims.keep("cifar10", runs / "erm")
    claims.tables("cifar10")
    assert "2 of its 15 runs" in capsys.readouterr().out and not (tmp_path / "cifar10.png").exists()

    claims.keep("cifar10", runs)
    file = figures / "cifar10/intra_mixup/seed-1.json"
    kept, record = (json.loads(each.read_text()) for each in (file, runs / "intra_mixup/seed-1/run.json"))
    assert str(root) in (runs / "erm/seed-0/metrics.json").read_text()
    assert (
        kept["settings"]["detector"]["calibration"] == "test.beton" and tmp_path.name not in file.read_text()
    )
    assert (kept["training_seconds"], kept["threads"]) == (
        record["training_seconds"],
        record["hardware"]["threads"],
    )
    claims.tables("cifar10")
    out = capsys.readouterr().out
    ours, reported = tables_of(out), tables_of((tmp_path / "a.md").read_text())
    assert ours.pop("Training") and len(ours) == 3 and ours.items() <= reported.items()
    assert "2 of the 2 runs of erm depart from its recipe: model.name=small-cnn, optim.epochs=1" in out
    assert Image.open(tmp_path / "cifar10.png").width > 1000

    shutil.copytree(runs / "erm", runs / "again")
    with pytest.raises(InputError, match="are both seed 0 of cifar10/erm"):
        claims.keep("cifar10", runs)
    kept["sets"]["cifar100"]["fingerprint"] = "other"
    file.write_text(json.dumps(kept))
    with pytest.raises(InputError, match="different test images"):
        claims.tables("cifar10")
