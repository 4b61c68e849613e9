import json
import shutil

import pytest

import fastood
from tests.inspection_line import SMALL
from tests.support import PATHS, coloured_images, random_images, save_all, write_images


@pytest.fixture
def photos(tmp_path):
    images, labels = coloured_images(PATHS[:4], 20, 0)
    for label, (_, name) in enumerate(PATHS[:4]):
        save_all(tmp_path / "photos" / name, images[labels == label].repeat(2, axis=1))
    return tmp_path / "photos"


@pytest.mark.slow
def test_it_makes_an_ordinary_run_with_two_gates(photos, cli, tmp_path):
    run = tmp_path / "run"
    outcome = cli("build", photos, run, *SMALL, "data.holdout.class=oak")
    assert outcome.status == 0 and "of fresh ones to be accepted" in outcome.out
    metrics = json.loads((run / "metrics.json").read_text())
    assert {name: each["count"] for name, each in metrics["sets"].items()} == {"id": 9, "L1": 20}
    assert metrics["detector"]["forecast"]["basis"] == "left_out"
    assert "\nsemantic_ood " not in outcome.out  # That pool is only L1 again.
    assert "is finished" in cli("build", photos, run, *SMALL, "data.holdout.class=oak").err
    assert cli("train", run / "recipe.yaml", f"output={tmp_path / 'other'}", "optim.epochs=1").status == 0

    before = (run / "data/photos.beton").read_bytes()
    (photos / "cat/000.png").unlink()
    assert "was built from other images" in cli("build", photos, run, *SMALL).err
    assert [each.read_bytes() for each in (run / "data").glob("*.beton")] == [before]

    run = run.rename(tmp_path / "moved")
    assert cli("eval", run).status == 0
    assert "was trained on" in cli("calibrate", run, "--known", photos).err
    assert cli("eval", run).status == 0 and "frozen backbone once" in cli("bench", run / "recipe.yaml").out
    shutil.rmtree(run / "data")
    assert cli("build", photos, run, *SMALL).status == 2 and not any((run / "data").iterdir())
    assert {each["verdict"] for each in fastood.Detector.load(run).predict(random_images(5))} == {"true_ood"}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "key"), [("erm", "calibration"), ("oe", "outliers")])
def test_unrelated_and_novel_folders_may_have_any_layout(photos, cli, tmp_path, method, key):
    unrelated, novel = save_all(tmp_path / "unrelated", random_images(9)), tmp_path / "novel"
    save_all(unrelated / "more", random_images(3, 1)), save_all(novel / "a/b", random_images(4, 2))
    options = "--unrelated", unrelated, "--novel", novel, f"method.name={method}"
    outcome = cli("build", photos, tmp_path / "run", *SMALL, *options)
    assert outcome.status == 0 and "your examples of new kinds" in outcome.out
    assert f"{key}: {tmp_path}/run/data/unrelated.beton" in (tmp_path / "run/recipe.yaml").read_text()


@pytest.mark.slow
def test_two_classes_are_too_few_to_choose_a_score(photos, cli, tmp_path):
    outcome = cli("build", photos, tmp_path / "run", *SMALL, "data.holdout.class=[oak, fox]")
    assert outcome.status == 0 and "A forecast of new kinds takes three classes" in outcome.out
    options = "data.holdout.class=[oak, fox]", "detector.score=auto"
    assert "No score could be tried" in cli("build", photos, tmp_path / "auto", *SMALL, *options).out


def test_a_mistake_is_refused_before_any_work(photos, cli, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(photos, tmp_path / "download" / split)
    for arguments, message in {
        (tmp_path / "download", tmp_path / "run"): f"such as {tmp_path}/download/train",
        (photos, photos / "run"): "would pass for images",
        (photos, tmp_path / "run", "detector.acept=0.9"): "Did you mean 'accept'?",
    }.items():
        outcome = cli("build", *arguments)
        assert outcome.status == 2 and message in outcome.err and not arguments[1].exists()


def test_small_classes_and_misfiled_copies_are_named_and_a_typed_beton_is_found(
    photos, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    save_all(photos / "rare", random_images(2))
    shutil.copy(photos / "cat/000.png", photos / "dog/copy.png")
    write_images(tmp_path / "noise.beton", random_images(5, 3))
    outcome = cli("build", photos, "run", *SMALL, "data.ood.noise=noise.beton")
    assert "'rare': fewer than 5 training images" in outcome.out and "noise " in outcome.out
    assert "in two classes, such as cat/000.png and dog/copy.png" in outcome.out


def test_a_beton_of_the_user_s_own_is_not_replaced(photos, cli, tmp_path):
    before = write_images(own := tmp_path / "run/data/photos.beton", random_images(2)).read_bytes()
    assert cli("build", photos, tmp_path / "run", *SMALL).status == 2 and own.read_bytes() == before
