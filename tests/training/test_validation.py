"""The curves on validation images, and the epoch that they choose."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score, roc_curve
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from torch.nn import functional as F

import fastood
from fastood.studies.plan import plan_sweep
from fastood.studies.state import trainings_of
from fastood.training.validation import NOVEL_SHARE, START_SECONDS, Budget, Validator
from tests.support import PATHS, assert_same_weights, coloured_images, toy_recipe, write_images

STEPS = 6  # Of a toy epoch.


@pytest.fixture(scope="module")
def novel_pixels():
    """Known colours, half of them turned, so that no score tells them all."""
    pixels = coloured_images([PATHS[0], PATHS[4]], 20, 9)[0]
    pixels[::2] = pixels[::2] // 2 + 40
    return pixels


@pytest.fixture
def train(data, tmp_path, novel_pixels):
    novel = write_images(tmp_path / "novel.beton", novel_pixels)

    def fit(name, *overrides):
        settings = f"data.val_ood.odd={novel}", "data.keep_copies=true", "runtime.precision=float32"
        recipe = toy_recipe(data, f"output={tmp_path / name}", *settings, *overrides)
        fastood.fit(recipe)
        return recipe, EventAccumulator(str(recipe.output / "tensorboard")).Reload()

    return fit


def epochs_of(board, tag):
    return [event.step // STEPS for event in board.Scalars(tag)]


@pytest.mark.cpu
@pytest.mark.parametrize("overrides", [[], ["model.freeze=true", "data.augment={pad: 0, flip: false}"]])
def test_the_last_figures_are_those_of_the_final_network(train, novel_pixels, overrides):
    recipe, board = train("run", *overrides)
    detector, batches = fastood.Detector.load(recipe.output), list(fastood.Loader(recipe).validation())
    with torch.no_grad():
        features = detector.classifier.features(torch.cat([batch.images for batch in batches]))
        logits = detector.classifier.head(features).double()
        angles = F.cosine_similarity(features, detector.classifier.head.weight[logits.argmax(1)]).arccos()
    novel, labels = detector.score(novel_pixels), torch.cat([batch.targets.argmax(1) for batch in batches])
    is_novel = np.r_[np.zeros(len(logits)), np.ones(len(novel_pixels))]
    novelty = -np.r_[logits.logsumexp(1), novel["energy"]]
    false_rate, recall, _ = roc_curve(is_novel, novelty, drop_intermediate=False)
    expected = {
        "auroc/odd/energy": roc_auc_score(is_novel, novelty),
        "fpr95/odd/energy": false_rate[np.argmax(recall >= 0.95)],
        "loss": log_loss(labels, logits.softmax(1)),
        "angular_margin": angles.mean().item(),
        "novel_angular_margin/odd": np.arccos(novel["cos"]).mean(),
    }
    logged = {tag: board.Scalars(f"validation/{tag}")[-1].value for tag in expected}
    assert logged == pytest.approx(expected, abs=1e-4)


def test_the_novel_sets_are_measured_as_often_as_asked_and_at_the_end(train):
    _, board = train("run", "optim.epochs=5", "eval.every=2")
    assert epochs_of(board, "validation/auroc/odd/msp") == [2, 4, 5]
    assert epochs_of(board, "validation/loss") == [1, 2, 3, 4, 5]


@pytest.mark.cpu
def test_measuring_changes_no_weight(train):
    (measured, _), (unmeasured, board) = train("a", "eval.every=1"), train("b", "eval.every=0")
    assert_same_weights(measured.output, unmeasured.output)
    assert [tag for tag in board.Tags()["scalars"] if "odd" in tag] == []


def test_scores_that_need_the_training_images_have_no_curve(train):
    _, board = train("run", "eval.scores=[knn, odin, energy+cos]", "detector.score=knn")
    curves = [tag for tag in board.Tags()["scalars"] if tag.startswith("validation/auroc")]
    assert curves == ["validation/auroc/odd/energy+cos"]


@pytest.mark.parametrize(("epoch_seconds", "cost"), [(10, 0.2), (10, 3), (100, 40), (0.5, 0.1)])
def test_by_default_the_novel_sets_take_at_most_their_share(epoch_seconds, cost):
    now, epochs, measured = 0.0, 50, 1
    budget = Budget(lambda: now)
    for epoch in range(1, epochs):
        now += epoch_seconds
        if budget.allows(cost, epoch / epochs):
            now, measured = now + cost, measured + 1
            budget.spent += cost
    affordable = NOVEL_SHARE * (START_SECONDS + now + epoch_seconds + cost) / cost
    assert min(epochs, affordable - 2) <= measured <= affordable


def test_the_test_figures_come_only_at_the_end(train):
    recipe, board = train("run")
    rows = json.loads((recipe.output / "metrics.json").read_text())["rows"]
    row, by_set = (
        rows[0],
        {each["novel"]: each for each in rows if (each["score"], each["known"]) == ("msp", "id")},
    )
    mean = np.mean([by_set[name]["auroc"] for name in ("L1", "L2", "noise", "dark")])
    assert board.Scalars("final/test_auroc")[0].value == pytest.approx(mean)
    for metric in ("auroc", "fpr95"):
        (event,) = board.Scalars(f"test/{metric}/msp/id_vs_L1")
        assert (event.step, event.value) == (2 * STEPS, pytest.approx(row[metric]))


def test_the_settings_are_in_the_same_run_as_the_curves(train):
    recipe, board = train("run", "optim.lr=0.03")
    (content,) = board.PluginTagToContent(metadata.PLUGIN_NAME).values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["optim.lr"].number_value, settings["method.name"].string_value) == (0.03, "erm")
    assert [each for each in (recipe.output / "tensorboard").iterdir() if each.is_dir()] == []


@pytest.mark.cpu
def test_the_epoch_with_the_best_auroc_is_kept(train, monkeypatch):
    settings = "optim.milestones=[]", "detector.score=energy"
    second, _ = train("second", *settings)
    aurocs, detection = iter([0.6, 0.9, 0.7]), Validator._detection
    monkeypatch.setattr(
        Validator, "_detection", lambda *given: detection(*given) | {"auroc/odd/energy": next(aurocs)}
    )
    best, board = train("best", *settings, "optim.epochs=3", "optim.keep=auroc")
    facts = json.loads((best.output / "run.json").read_text())["best"]
    assert (facts["epoch"], facts["auroc"], facts["score"]) == (2, 0.9, "energy")
    assert_same_weights(second.output, best.output)
    assert board.Scalars("final/validation_auroc")[0].value == pytest.approx(0.9)


def test_runs_that_choose_their_epoch_by_other_scores_share_no_training(data):
    def trainings(keep):
        varied = ["detector.score=msp,energy"]
        return len(trainings_of(plan_sweep([str(data / "recipe.yaml")], [0], [f"optim.keep={keep}"], varied)))

    assert (trainings("best"), trainings("auroc")) == (1, 2)


def test_the_set_that_chose_the_epoch_never_becomes_a_test_set(train, cli, tmp_path):
    recipe, _ = train("run", "optim.keep=auroc")
    outcome = cli("eval", recipe.output, "data.val_ood={}", f"data.ood.odd={tmp_path}/novel.beton")
    assert "data.ood.odd chose this run's epoch" in outcome.err
