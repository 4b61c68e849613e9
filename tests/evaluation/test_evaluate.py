import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn
from torch.nn import functional as F

import fastood
from tests.metrics.formulas import slow_fpr95
from tests.support import KNOWN, LEVELS, PATHS, coloured_images, random_images, toy_recipe, write_images

POOLS = {"semantic_ood": ["L1", "L2"], "true_ood": ["noise", "dark"]}


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_s_metrics_are_scikit_learn_s_on_its_scores(trained):
    metrics, table = metrics_of(trained), dict(np.load(trained / "scores.npz", allow_pickle=False))
    pairs = [("id", name) for name in ("L1", "L2", "semantic_ood", "noise", "dark", "true_ood")]
    assert [(row["known"], row["novel"]) for row in metrics["rows"]] == [
        *pairs,
        ("semantic_ood", "true_ood"),
    ] * 8
    for row in metrics["rows"]:
        known, novel = (
            table[row["score"]][np.isin(table["set"], POOLS.get(row[side], row[side]))]
            for side in ("known", "novel")
        )
        truth, scores = np.r_[np.ones(len(known)), np.zeros(len(novel))], np.r_[known, novel]
        assert (row["n_known"], row["n_novel"]) == (len(known), len(novel))
        assert row["auroc"] == pytest.approx(roc_auc_score(truth, scores))
        assert row["aupr_in"] == pytest.approx(average_precision_score(truth, scores))
        assert row["aupr_out"] == pytest.approx(average_precision_score(1 - truth, -scores))
        assert row["fpr95"] == pytest.approx(slow_fpr95(-novel, -known))
    known = table["set"] == "id"
    assert metrics["accuracy"] == np.mean(table["label"][known] == table["prediction"][known]) > 0.9
    assert len(set(zip(table["file"], table["index"], strict=True))) == len(known) == 43 + 35 + 35 + 23 + 17
    assert set(table["label"][table["set"] == "noise"]) == {""}


def test_the_saved_scores_are_the_plain_formulas_on_the_saved_model(trained):
    table, network = (
        np.load(trained / "scores.npz"),
        fastood.Detector.load(trained, "cpu").classifier.double(),
    )
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).double()[..., None, None]
    x = (
        (torch.from_numpy(random_images(23, 4)).permute(0, 3, 1, 2)[..., 1:11, 1:11] / 255 - mean) / std
    ).requires_grad_()
    z = network(x)
    F.cross_entropy(z / 1000, z.argmax(1)).backward()
    odin = (network(x - 0.0014 * x.grad.sign() / std) / 1000).softmax(1).amax(1)
    cos = F.cosine_similarity(network.features(x), network.head.weight[z.argmax(1)])
    expected = {
        "msp": z.softmax(1).amax(1),
        "energy": z.logsumexp(1),
        "cos": cos,
        "energy+cos": z.logsumexp(1) + cos,
    }
    tolerance = 5e-3 if torch.cuda.is_available() else 1e-5
    for name, values in expected.items():
        np.testing.assert_allclose(table[name][table["set"] == "noise"], values.detach(), atol=tolerance)
    np.testing.assert_allclose(table["odin"][table["set"] == "noise"], odin.detach(), atol=tolerance / 1000)
    assert (table["odin"] > table["msp_t"]).all()


def test_each_image_is_read_once_and_another_score_reads_none(run, cli, images_read):
    shutil.rmtree(run / "features")
    assert cli("eval", run).status == 0
    assert sum(images_read) == 153 + 24 + 10 + 96  # Test, validation, reserved outliers, the gate's sample.
    images_read.clear()
    assert "l2_margin+cos" in cli("eval", run, "eval.scores=[l2_margin+cos, odin]").out
    assert not images_read
    assert {row["score"] for row in metrics_of(run)["rows"]} == {"l2_margin+cos", "odin"}


def test_fitted_scores_share_one_pass_over_the_training_images(run, cli, images_read):
    for file in (run / "features").iterdir():
        if len(load_file(file)["features"]) == 96:
            file.unlink()
    assert cli("eval", run, "eval.scores=[knn, mahalanobis]").status == 0
    assert cli("eval", run, "eval.scores=[vim, react]").status == 0
    assert sum(images_read) == 96


@pytest.mark.slow
def test_kept_activations_are_never_stale(run, cli, tmp_path):
    def scores(name, *overrides):
        assert cli("eval", run, "data.ood.noise=" + str(tmp_path / "noise.beton"), *overrides).status == 0
        table = np.load(run / "scores.npz")
        return table[name][table["set"] == "noise"]

    write_images(tmp_path / "noise.beton", random_images(5, 10))
    before = scores("msp")
    write_images(tmp_path / "noise.beton", random_images(5, 11))
    assert (scores("msp") != before).all()
    assert (scores("odin") != scores("odin", "eval.epsilon=0.01")).all()
    before = scores("msp")
    for path in (run / "features").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    np.testing.assert_allclose(scores("msp"), before, atol=1e-6)


def test_true_ood_sets_can_be_cut_to_the_smallest(run, cli):
    cli("eval", run, "eval.balance_true_ood=true")
    counts = {row["novel"]: row["n_novel"] for row in metrics_of(run)["rows"]}
    assert (counts["noise"], counts["dark"], counts["true_ood"]) == (23, 17, 34)


def test_a_test_file_with_fewer_classes_in_another_order_is_scored_by_name(run, cli, tmp_path):
    paths = [PATHS[5], PATHS[1], PATHS[0]]
    path = write_images(tmp_path / "test.beton", *coloured_images(paths, 4, 9), paths, LEVELS)
    assert cli("eval", run, f"data.test={path}").status == 0
    assert (metrics_of(run)["accuracy"], metrics_of(run)["sets"]["id"]["count"]) == (1, 12)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.holdout.class=[dog]", "'data.holdout.class' cannot change after training"),
        ("data.mean=0", "'data.mean' cannot change after training"),
        ("data.train=test.beton", "data.train is not the file that this run was trained with"),
        ("detector.calibration=noise.beton", "never fitted on test or training images"),
    ],
)
def test_eval_refuses_what_would_falsify_it_and_loses_nothing(run, cli, override, message):
    before = metrics_of(run)
    outcome = cli("eval", run, override)
    assert outcome.status == 2 and message in outcome.err and metrics_of(run) == before


def test_eval_follows_moved_data(run, data, cli, tmp_path):
    before = metrics_of(run)["rows"]
    assert cli("eval", run, f"data.root={shutil.copytree(data, tmp_path / 'moved')}").status == 0
    assert metrics_of(run)["rows"] == before
    assert np.load(run / "scores.npz")["file"][0] == str(tmp_path / "moved/test.beton")


class ByColour(nn.Module):
    """A stranger's network: its own names, a branch that cannot be traced, and a view."""

    def __init__(self, colours, after=lambda logits: logits):
        super().__init__()
        self.out, self.mixing, self.after = nn.Linear(3, len(colours)), nn.Conv2d(3, 3, 1), after
        self.out.weight.data, self.out.bias.data = 20 * colours, -10 * colours.square().sum(1)

    def forward(self, images):
        images = images if images.isfinite().all() else self.mixing(images)
        return self.after(self.out(images.view(len(images), -1).view(len(images), 3, -1).mean(2)))


def test_a_user_s_own_module_is_evaluated_and_left_as_it_is(data):
    colours = torch.tensor([[220, 40, 40], [40, 220, 40], [40, 40, 220], [220, 220, 220]]) / 255
    recipe = toy_recipe(data, "data.mean=0", "data.std=1", "eval.scores=[msp, odin, knn]")
    model = ByColour(colours)
    metrics = fastood.evaluate(model, recipe)
    assert metrics["accuracy"] == 1 and model.training and isinstance(model.out, nn.Linear)
    assert next(row["auroc"] for row in metrics["rows"] if row["novel"] == "true_ood") == 1
    assert fastood.evaluate(ByColour(colours.flip(0)), recipe, classes=KNOWN[::-1])["accuracy"] == 1
    assert not recipe.output.exists()
    with pytest.raises(fastood.InputError, match="no softmax"):
        fastood.evaluate(ByColour(colours, lambda logits: logits.softmax(1)), recipe)
    with pytest.raises(fastood.InputError, match="gives 3 logits, but there are 4"):
        fastood.evaluate(ByColour(colours[:3]), recipe)


def test_another_test_file_is_noted(cli, data, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    images, labels = coloured_images(PATHS, 5, 7)
    other = write_images(tmp_path / "other.beton", images, labels, PATHS, LEVELS)
    for test_file, notes in [
        (other, ["data.test is not the file that this run"]),
        (shutil.copy(data / "test.beton", tmp_path), []),
    ]:
        status, out, err = cli("eval", run, "eval.scores=[msp]", f"data.test={test_file}")
        warnings = json.loads((run / "metrics.json").read_text())["warnings"]
        assert status == 0 and len(warnings) == len(notes)
        assert all(note in "".join(warnings) and note in " ".join((out + err).split()) for note in notes)


def test_a_second_evaluation_says_that_it_forgets_the_first_ones_detector(cli, trained, tmp_path):
    words = "eval", shutil.copytree(trained, tmp_path / "run"), "eval.scores=[msp,energy]"
    assert cli(*words, "detector.score=energy").status == 0
    assert "detector.score from energy to msp" in cli(*words).err
    assert "detector changes" not in cli(*words).err
