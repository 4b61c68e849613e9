import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastood
from tests.support import KNOWN, PATHS, coloured_images, random_images, save_all, toy_recipe, write_images

TOLERANCE = 5e-3 if torch.cuda.is_available() else 1e-5  # TF32


def test_the_confusion_matrix_counts_the_verdicts_of_the_saved_scores(trained):
    metrics, table = json.loads((trained / "metrics.json").read_text()), np.load(trained / "scores.npz")
    upper, domain = metrics["detector"]["upper"], metrics["detector"]["domain"]
    for name in ("id", "L1", "L2", "noise"):
        rows = table["set"] == name
        inside = np.load(trained / "margins.npz")["domain_knn"][rows] >= domain
        passes = table["msp"][rows] >= upper
        expected = {
            "known": sum(inside & passes),
            "semantic_ood": sum(inside & ~passes),
            "true_ood": sum(~inside),
        }
        assert metrics["confusion"][name] == expected
    assert metrics["confusion"]["noise"]["true_ood"] > 15 and metrics["confusion"]["id"]["known"] > 30


def test_thresholds_do_not_move_with_the_test_data_but_with_a_calibration_set(trained, cli, tmp_path):
    def thresholds(*overrides):
        assert cli("eval", run, "detector.domain_score=msp", *overrides).status == 0
        saved = json.loads((run / "detector.json").read_text())
        return saved["upper"], saved["lower"]

    run = shutil.copytree(trained, tmp_path / "run")
    before = thresholds()
    assert thresholds("data.test=train.beton", "data.keep_copies=true", "data.ood={}") == before
    after = thresholds(f"detector.calibration={write_images(tmp_path / 'more.beton', random_images(9, 8))}")
    assert after[0] == before[0] and after[1] != before[1]


def test_score_gives_every_score_of_the_evaluation(trained, cli, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    cli("eval", run, "eval.scores=[odin, knn+cos, rmds, energy]")
    shutil.rmtree(run / "features")
    detector, table = fastood.Detector.load(run), np.load(run / "scores.npz")
    scores = detector.score(random_images(23, 4))
    assert detector.classes == KNOWN and list(scores) == [
        "odin",
        "knn+cos",
        "rmds",
        "energy",
        "msp",
        "domain_knn",
    ]
    for name in ("odin", "knn+cos", "rmds", "energy"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=100 * TOLERANCE)
    with pytest.raises(fastood.InputError, match="Expected uint8 images"):
        detector.score(random_images(2) / 255)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_predict_prepares_files_as_conversion_did_and_needs_only_the_run(data, cli, tmp_path, fit):
    images, labels = coloured_images(PATHS[:2], 6, 0)
    for label, name in enumerate(["cat", "dog"]):
        save_all(tmp_path / "images" / name, images[labels == label].repeat(3, axis=1).repeat(2, axis=2))
    beton = tmp_path / "set.beton"
    cli("convert", "folder", tmp_path / "images", beton, "--size", 12, "--fit", fit)
    files = f"data.train={beton}", f"data.test={beton}", "data.holdout={}", "data.ood={}"
    fastood.fit(toy_recipe(data, *files, "data.keep_copies=true", f"output={tmp_path}/run"))
    beton.unlink()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    lines = [
        json.loads(line) for line in cli("predict", moved, tmp_path / "images", "--json").out.splitlines()
    ]
    table = np.load(moved / "scores.npz")
    assert list(lines[0]) == ["path", "class", "score", "verdict", "domain_score", "probability"]
    assert lines[0]["path"] == str(tmp_path / "images/cat/000.png")
    assert [line["class"] for line in lines] == table["prediction"].tolist()
    np.testing.assert_allclose([line["score"] for line in lines], table["msp"], atol=TOLERANCE)


def test_predict_prints_a_table_and_names_a_bad_file(trained, cli, tmp_path):
    folder = save_all(tmp_path / "[b]new", random_images(1, 6, height=40, width=30))
    shown = cli("predict", trained, folder).out
    assert str(folder / "000.png") in shown and "Verdict" in shown
    (folder / "bad.jpg").write_text("text")
    for path in (folder, tmp_path / "absent.png"):
        outcome = cli("predict", trained, path)
        assert outcome.status == 2 and str(path) in outcome.err
    assert "is not a run folder" in cli("predict", tmp_path, folder).err


def test_a_broken_file_costs_no_other_its_answer_and_the_totals_come_last(
    trained, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = save_all(Path("=day, 1"), random_images(5, 6))
    expected = fastood.Detector.load(trained).predict(folder)
    (folder / "002a.png").write_text("text")
    outcome = cli("predict", trained, folder, "--csv")
    rows = list(csv.DictReader(outcome.out.splitlines()))
    assert outcome.status == 2 and "002a.png" in outcome.err
    assert [(row["path"], row["verdict"]) for row in rows] == [
        (f"'{each['path']}", each["verdict"]) for each in expected
    ]
    assert [float(row["score"]) for row in rows] == pytest.approx(
        [each["score"] for each in expected], abs=TOLERANCE
    )
    outcome, known = (
        cli("predict", trained, folder, "--skip-bad"),
        [each["verdict"] for each in expected].count("known"),
    )
    assert outcome.status == 0 and outcome.err.splitlines()[-1].startswith(f"5 images: {known} known")


def test_a_batch_is_printed_before_the_next_is_judged(trained, cli, capsys, tmp_path, monkeypatch):
    printed, judge = [], fastood.Detector.judge
    monkeypatch.setattr(fastood.Detector, "batch_size", 2)
    monkeypatch.setattr(
        fastood.Detector,
        "judge",
        lambda *given: printed.append(capsys.readouterr().out.count(".png")) or judge(*given),
    )
    cli("predict", trained, save_all(tmp_path / "images", random_images(5)))
    assert printed == [0, 2, 2]


@pytest.mark.slow
def test_predicting_imports_no_ffcv_numba_or_accelerate(trained, tmp_path):
    folder = save_all(tmp_path / "images", random_images(2))
    script = """
import sys, fastood
print(len(fastood.Detector.load(sys.argv[1]).predict(sys.argv[2])))
print(bool({"ffcv", "numba", "accelerate"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script, trained, folder], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"], done.stderr


def test_a_factory_trains_but_is_imported_from_a_run_only_on_request(data, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_networks.py").write_text(
        "from torch import nn\n"
        "def tiny(classes):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(300, 16), nn.ReLU(), nn.Linear(16, classes))\n"
    )
    assert fastood.fit(toy_recipe(data, "output=run", "model.factory=own_networks:tiny"))["accuracy"] > 0.9
    del sys.modules["own_networks"]
    with pytest.raises(fastood.InputError, match="trust_code=True"):
        fastood.Detector.load("run")
    assert cli("eval", "run").status == 2 and "own_networks" not in sys.modules
    assert fastood.Detector.load("run", trust_code=True).classifier.head.in_features == 16
    assert cli("eval", "run", "--trust-code").status == 0

    before, code = np.load("run/scores.npz")["energy"], tmp_path / "own_networks.py"
    code.write_text(code.read_text().replace("ReLU", "Sigmoid"))
    del sys.modules["own_networks"]
    assert cli("eval", "run", "--trust-code").status == 0
    assert (np.load("run/scores.npz")["energy"] != before).all()
