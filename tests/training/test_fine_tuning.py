"""Layer-wise rates, frozen blocks, a network's own options, and a limit on the steps."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from timm.optim import param_groups_layer_decay
from torch import nn

import fastood
from fastood.models.blocks import depths
from fastood.models.building import build_classifier
from fastood.recipe.training import OptimSettings
from fastood.training.optimizer import Optimizer
from tests.hub_models import save_model
from tests.support import toy_recipe


def with_options(classes, width=3, rate=0.0):
    return nn.Sequential(nn.Flatten(), nn.Linear(300, width), nn.Dropout(rate), nn.Linear(width, classes))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_each_parameter_has_the_rate_and_the_decay_that_timm_gives_it(name):
    ours = build_classifier(name, 3, (32, 32))
    settings = OptimSettings(name="adamw", layer_decay=0.7, weight_decay=0.05, decay_norms_and_biases=False)
    (adamw,) = Optimizer(ours, nn.Module(), settings)._parts
    theirs = timm.create_model(name, num_classes=3)
    exempt = theirs.no_weight_decay() if hasattr(theirs, "no_weight_decay") else ()
    their_groups = param_groups_layer_decay(theirs, 0.05, exempt, layer_decay=0.7)

    def in_order(network, groups):
        found = {
            each: (group["lr_scale"], group["weight_decay"]) for group in groups for each in group["params"]
        }
        return [found[each] for each in network.parameters()]

    assert in_order(ours, adamw.param_groups) == in_order(theirs, their_groups)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18-cifar", {"conv1.weight": 9, "layer1.0.bn2.bias": 8, "layer4.0.downsample.0.weight": 2}),
        ("small-cnn", {"0.weight": 5, "1.bias": 5, "12.weight": 1, "13.bias": 1}),
    ],
)
def test_other_networks_are_grouped_by_their_containers(name, expected):
    assert depths(build_classifier(name, 3, (16, 16)).backbone).items() >= expected.items()


def test_a_wrapped_network_keeps_its_blocks():
    inner = build_classifier("resnet18-cifar", 3, (8, 8)).backbone
    assert list(depths(nn.Sequential(inner, nn.Identity())).values()) == list(depths(inner).values())


@pytest.mark.parametrize(
    ("kind", "changes"), [("Dinov2", {}), ("ResNet", {"hidden_sizes": [8], "depths": [2]})]
)
def test_a_transformers_model_has_a_block_for_each_layer(tmp_path, kind, changes):
    save_model(tmp_path, kind, **changes)
    found = depths(build_classifier(f"hf:{tmp_path}", 2, (16, 16), True).backbone)
    assert list(dict.fromkeys(found.values())) == [3, 2, 1]


@pytest.mark.parametrize("name", ["small-cnn", "fast-cnn"])
def test_only_the_last_blocks_and_the_head_change(data, tmp_path, name):
    settings = f"model.name={name}", "data.augment.crop=12", "optim.epochs=1"
    fastood.fit(toy_recipe(data, f"output={tmp_path}/first", *settings))
    further = f"model.init={tmp_path}/first", "model.train_last=2", "optim.ema_decay=0.5"
    fastood.fit(toy_recipe(data, f"output={tmp_path}/second", *settings, *further))
    first, second = (load_file(tmp_path / run / "model.safetensors") for run in ("first", "second"))
    changed = {key.rpartition(".")[0] for key in first if not first[key].equal(second[key])}
    last = (9, 10, 12, 13) if name == "small-cnn" else (14, 15, 17, 18)
    assert changed == {"head", *(f"backbone.{at}" for at in last)}


def test_options_get_their_types_and_come_back_from_a_run_s_recipe(data, tmp_path):
    text = "model.options={a: 1e-3, b: 2, c: False, d: avg, e: [1, null], f: {g: 0.5}, h: null, i: nan}"
    recipe = toy_recipe(data, text)
    expected = {"a": 0.001, "b": 2, "c": False, "d": "avg", "e": [1, None], "f": {"g": 0.5}, "i": "nan"}
    assert json.dumps(recipe.model.options) == json.dumps(expected)
    (tmp_path / "again.yaml").write_text(recipe.to_yaml())
    assert fastood.Recipe.from_yaml(tmp_path / "again.yaml") == recipe


def test_each_library_is_given_the_options(tmp_path):
    vit = build_classifier("test_vit", 3, (32, 32), options={"drop_path_rate": 0.3}).backbone
    assert vit.blocks[-1].drop_path1.drop_prob == pytest.approx(0.3)
    mobile = build_classifier(
        "torchvision:mobilenet_v3_small", 3, (32, 32), options={"dropout": 0.7}
    ).backbone
    assert mobile.classifier[2].p == 0.7
    save_model(tmp_path)
    dino = build_classifier(f"hf:{tmp_path}", 2, (16, 16), True, options={"drop_path_rate": 0.3}).backbone
    assert dino.network.config.drop_path_rate == 0.3
    with pytest.raises(fastood.InputError, match="Did you mean 'drop_path_rate'"):
        build_classifier(f"hf:{tmp_path}", 2, (16, 16), True, options={"drop_path_rat": 0.3})


def test_options_stay_with_a_run_and_with_one_that_starts_from_it(data, tmp_path):
    factory = f"model.factory={__name__}:with_options"
    fastood.fit(toy_recipe(data, f"output={tmp_path}/a", factory, "model.options={width: 5, rate: 0.1}"))
    further = toy_recipe(
        data, f"output={tmp_path}/b", factory, f"model.init={tmp_path}/a", "model.options.rate=0.2"
    )
    fastood.fit(further)
    network = fastood.Detector.load(tmp_path / "b", trust_code=True).classifier
    assert (network.head.in_features, network.backbone[2].p) == (5, 0.2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.options.widths=[8]"], "small-cnn cannot be made with the model.options 'widths'"),
        (["model={name: fast-cnn, options: {widths: [8, 0]}}"], "model.options.widths should list"),
        (["model={name: test_vit, options: {drop_pat: 0.1}}"], "drop_pat"),
        (
            ["model={name: test_vit, options: {checkpoint_path: a.pt}}"],
            "checkpoint_path is for fastood to set",
        ),
        (
            [f"model.factory={__name__}:with_options", "model.options.depth=2"],
            "unexpected keyword argument 'depth'",
        ),
        (["model.train_last=6"], "this network has 5 blocks"),
        (["model={train_last: 1, freeze: true}"], "model.freeze trains the head alone"),
        (["optim={final_lr: 1, schedule: cosine}"], "optim.final_lr is above optim.lr"),
        (["optim.keep=auroc"], "data.val_ood.NAME"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(data, cli, tmp_path, overrides, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", *overrides)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_limit_on_the_steps_is_the_length_of_the_schedule(data, tmp_path):
    settings = (
        "optim={epochs: 100, max_steps: 8, schedule: linear, final_lr: 0.01}",
        "data.augment.first_crop=6",
    )
    recipe = toy_recipe(data, f"output={tmp_path}", *settings)
    fastood.fit(recipe)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert json.loads((tmp_path / "run.json").read_text())["steps"] == 8
    assert [event.step for event in board.Scalars("validation/accuracy")] == [6, 8]
    assert board.Scalars("optim/lr")[-1].value == pytest.approx(0.01 + 0.04 / 8)
    assert board.Images("inputs")[-1].height == 10
    assert next(fastood.Loader(recipe).epoch(1)).images.shape[-1] == 10


def test_resnet18_cifar_begins_as_torch_s_own_layers_do():
    for layer in build_classifier("resnet18-cifar", 3, (8, 8)).modules():
        if isinstance(layer, nn.Conv2d):
            plain = nn.Conv2d(layer.in_channels, layer.out_channels, layer.kernel_size)
            torch.testing.assert_close(layer.weight.std(), plain.weight.std(), rtol=0.1, atol=0)
