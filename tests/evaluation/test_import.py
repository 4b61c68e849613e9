"""`fastood import`, and `fastood.evaluate(..., save=True)`."""

import argparse
import json
import re

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

import fastood
from fastood.evaluation.class_names import order_warnings
from fastood.models.backbones import small_cnn
from tests.support import KNOWN, random_images, toy_recipe

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
NOISE = (torch.from_numpy(random_images(23, 4)).permute(0, 3, 1, 2)[..., 1:11, 1:11] / 255 - MEAN) / STD


def network(classes=4):
    """With the names that a user might give it."""
    model = torch.nn.Sequential()
    model.add_module("encoder", small_cnn())
    model.add_module("classifier", torch.nn.Linear(model.encoder(NOISE).shape[1], classes))
    return model.eval()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return network()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def imported(cli, data, tmp_path, run):
    def call(content, *arguments, name="weights.pt"):
        (save_file if name.endswith(".safetensors") else torch.save)(content, tmp_path / name)
        return cli("import", tmp_path / name, data / "recipe.yaml", f"output={run}", *arguments)

    return call


def assert_scores_are_of(model, run):
    table = np.load(run / "scores.npz")
    with torch.no_grad():
        expected = model.eval()(NOISE).logsumexp(1)
    np.testing.assert_allclose(table["energy"][table["set"] == "noise"], expected, 1e-3)


def prefixed(prefix, weights):
    return {prefix + name: each for name, each in weights.items()}


FORMS = {
    "bare.pt": lambda weights: weights,
    "parallel.pth": lambda weights: prefixed("module.", weights),
    "compiled.safetensors": lambda weights: prefixed("_orig_mod.", weights),
    "lightning.ckpt": lambda weights: {"epoch": 3, "state_dict": prefixed("net.module._orig_mod.", weights)},
    "script.pt": lambda weights: {
        "model": weights,
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
        "args": argparse.Namespace(lr=0.1),
        "accuracy": np.float64(0.9),
    },
    "old.pt": lambda weights: {name: each for name, each in weights.items() if "tracked" not in name},
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_checkpoint_gives_the_network_s_scores(imported, model, run, name):
    outcome = imported(FORMS[name](model.state_dict()), name=name)
    assert outcome.status == 0, outcome.err
    assert_scores_are_of(model, run)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "torchvision:mobilenet_v3_small"])
def test_torchvision_s_keys(imported, run, name):
    model = torchvision.models.get_model(name.removeprefix("torchvision:"), num_classes=4)
    model(NOISE)  # BatchNorm's first statistics would hide a mix-up.
    assert imported(model.state_dict(), f"model.name={name}").status == 0
    assert_scores_are_of(model, run)


@pytest.mark.slow
@pytest.mark.pages
def test_it_is_an_ordinary_run(imported, model, run, cli, data, tmp_path):
    assert imported(model.state_dict()).status == 0
    assert cli("eval", run, "eval.scores=[energy, knn]").status == 0
    assert_scores_are_of(model, run)
    assert "knn" in cli("report", run).out
    Image.fromarray(random_images(23, 4)[0]).save(tmp_path / "image.png")
    assert KNOWN[model(NOISE)[0].argmax()] in cli("predict", run, tmp_path / "image.png").out

    tuned = tmp_path / "tuned"
    fastood.fit(toy_recipe(data, f"output={tuned}", f"model.init={run}", "optim.lr=1e-12", "optim.epochs=1"))
    head = fastood.Detector.load(tuned, "cpu").classifier.head
    torch.testing.assert_close(head.weight, model.classifier.weight)
    assert "holds imported weights" in cli("train", data / "recipe.yaml", f"output={run}").err


@pytest.mark.slow
def test_only_fitted_scores_need_training_images(imported, model, run, cli, data):
    assert imported(model.state_dict(), "data.train=null").status == 0
    assert_scores_are_of(model, run)
    assert "knn is fitted on the training images" in cli("eval", run, "eval.scores=knn").err
    assert cli("eval", run, "eval.scores=knn", "data.train=train.beton").status == 0
    assert "data.train is required" in cli("train", data / "recipe.yaml", "data.train=null").err


@pytest.mark.slow
def test_a_file_names_the_classes_of_a_larger_head(imported, run, tmp_path):
    model, names = network(6), ["owl", "car", "bus", "elk", "dog", "cat"]
    assert "Name each logit's class with --classes" in imported(model.state_dict()).err
    (tmp_path / "classes.txt").write_text("\r\n".join(names))
    assert imported(model.state_dict(), "--classes", tmp_path / "classes.txt").status == 0
    table = np.load(run / "scores.npz")
    assert list(table["prediction"][table["set"] == "noise"]) == [names[at] for at in model(NOISE).argmax(1)]


@pytest.mark.slow
def test_of_two_networks_in_a_file_the_user_chooses(imported, model, run):
    both = {"model": network().state_dict(), "model_ema": model.state_dict()}
    assert "Choose one: --key model_ema" in (message := imported(both).err)
    assert imported(both, "--key", message.split()[-1]).status == 0
    assert_scores_are_of(model, run)


def test_a_mismatch_names_the_keys(imported, model, run):
    weights = model.state_dict()
    first, *_, last = (name for name, each in weights.items() if each.ndim == 4)
    weights["extra.scale"], weights[last] = weights.pop(first), weights[last][:1]
    outcome = imported(weights)
    assert outcome.status == 2 and not run.exists()
    for name in (first.removeprefix("encoder."), last.removeprefix("encoder."), "extra.scale"):
        assert name in outcome.err


def test_pickled_code_is_not_run(imported, model, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for content in (model, {"model": model.state_dict(), "hook": Touch()}):
        outcome = imported(content)
        assert outcome.status == 2 and "could run any code" in outcome.err
    assert not (tmp_path / "touched").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_file_that_is_cut_short(imported, model, cli, data, tmp_path, name):
    imported(model.state_dict(), name=name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    outcome = cli("import", tmp_path / name, data / "recipe.yaml")
    assert outcome.status == 2 and "is damaged" in outcome.err


def test_a_run_of_other_weights_is_left_alone(imported, model, run):
    imported(model.state_dict())
    assert "holds a run of other weights" in imported(network().state_dict()).err
    assert_scores_are_of(model, run)


def test_evaluate_saves_a_module_as_a_run(model, data, run):
    recipe = toy_recipe(data, f"output={run}")
    unsaved = fastood.evaluate(model, recipe)
    assert not run.exists()
    saved = fastood.evaluate(model, recipe, save=True)
    assert saved["rows"] == unsaved["rows"] == json.loads((run / "metrics.json").read_text())["rows"]
    assert_scores_are_of(model, run)


@pytest.mark.slow
def test_a_module_that_the_recipe_would_not_rebuild_is_not_saved(model, data, run):
    model.encoder.register_forward_pre_hook(lambda _, images: 3 * images[0])
    with pytest.raises(fastood.InputError, match="gives other logits"):
        fastood.evaluate(model, toy_recipe(data, f"output={run}"), save=True)


def test_what_training_leaves_beside_a_network_is_passed_over(imported, model, run):
    strays = {"criterion.weight": torch.ones(4), "loss_fn.centres.weight": torch.ones(4, 64)}
    outcome = imported(model.state_dict() | {"temperature": torch.ones(1)})
    assert outcome.status == 2 and "All else fits" in outcome.err
    assert (
        imported(prefixed("module.", model.state_dict()) | strays | {"n_averaged": torch.tensor(3)}).status
        == 0
    )
    assert_scores_are_of(model, run)


def test_openood_s_t2fnorm_checkpoint_brings_its_tau(imported, model, run):
    weights = prefixed("backbone.", model.encoder.state_dict()) | prefixed(
        "new_fc.", model.classifier.state_dict()
    )
    assert imported(weights | {"tau": torch.tensor(0.04)}, "eval.scores=[t2fnorm]").status == 0
    table = np.load(run / "scores.npz")
    with torch.no_grad():
        features, rows = model.encoder(NOISE), table["set"] == "noise"
        np.testing.assert_allclose(
            table["t2fnorm"][rows], model.classifier(features / 0.04).softmax(1).amax(1), 1e-3
        )
        expected = model.classifier(torch.nn.functional.normalize(features) / 0.04)
        torch.testing.assert_close(
            fastood.Detector.load(run, "cpu").classifier(NOISE), expected, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(
    "facts",
    [
        {
            "class_to_idx": {"bus": 1, "car": 0, "cat": 3, "dog": 2},
            "mean": [0.5] * 3,
            "std": torch.full([3], 0.25),
        },
        {"args": argparse.Namespace(classes=["car", "bus", "dog", "cat"], mean=[127.5], std=[63.75])},
    ],
)
def test_a_file_s_own_classes_and_normalisation_are_used(imported, model, run, facts):
    content = {"model": model.state_dict(), "accuracy": {"mean": 0.9, "std": 0.1}} | facts
    assert imported(content).status == 0
    detector = fastood.Detector.load(run, "cpu")
    assert detector.classes == ["car", "bus", "dog", "cat"]
    assert (detector.preprocessing.mean, detector.preprocessing.std) == ((0.5,) * 3, (0.25,) * 3)
    assert (
        "was trained with data.mean=[0.5, 0.5, 0.5]"
        in imported(content, "data.mean=0.1", f"output={run}2").out
    )


def test_a_far_better_order_of_the_classes_is_named():
    classes, random = ["Pear", "apple", "fig", "kiwi"], np.random.default_rng(0)
    labels = random.choice(classes, 200)
    blind = sorted(classes, key=str.lower)
    given = np.where(random.random(200) < 0.8, [classes[blind.index(each)] for each in labels], "fig")
    (warning,) = order_warnings(classes, labels, given)
    assert "'apple', 'fig', 'kiwi', 'Pear'. It ignores capitals" in warning
    assert not order_warnings(classes, labels, labels)
    many = list(map(str, range(100)))  # Any guesses would fit some order, at two images a class.
    assert not order_warnings(many, random.permutation(many * 2), random.choice(many, 200))


def tiny_vit(classes):
    return torchvision.models.VisionTransformer(10, 5, 1, 2, 8, 16, num_classes=classes)


def tiny_densenet(classes):
    return torchvision.models.DenseNet(4, (2, 2), 8, num_classes=classes)


@pytest.mark.parametrize("factory", [tiny_vit, tiny_densenet])
def test_the_old_keys_of_torchvision_s_published_files(imported, run, factory):
    model = factory(4).eval()
    for each in model.parameters():
        each.data.normal_(0, 0.3)
    old = {
        re.sub(r"(layer\d\.(norm|conv))", r"\1.", name)
        .replace("mlp.0", "mlp.linear_1")
        .replace("mlp.3", "mlp.linear_2"): each
        for name, each in model.state_dict().items()
    }
    assert old.keys() != model.state_dict().keys()
    outcome = imported(old, f"model.factory={__name__}:{factory.__name__}")
    assert outcome.status == 0, outcome.err
    assert_scores_are_of(model, run)
