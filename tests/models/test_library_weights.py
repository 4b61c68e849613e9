"""Exported weights in their own libraries, and fastood's checkpoints as imports."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fastood
from fastood.models.hub import Origin
from fastood.models.library_weights import write_library_weights
from fastood.models.weights import ModelCard, read_model
from fastood.runs.folder import Run
from tests.hub_models import save_model
from tests.processes import with_dropout
from tests.support import assert_same_weights, toy_recipe

IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def exported(trained, tmp_path):
    """Exports a network of three classes at 32 px, and returns its logits."""

    def export(name, factory=None, pretrained=False, **more):
        steps = read_model(trained / "model.safetensors")[1].preprocessing
        steps = type(steps)(**vars(steps) | {"crop": (32, 32)})
        card = ModelCard(name, factory, ("a", "b", "c"), steps, origin=Origin(), **more)
        classifier = card.build(pretrained).eval()
        with torch.no_grad():
            for each in classifier.parameters():
                each.add_(torch.randn_like(each), alpha=0.02)
            write_library_weights(tmp_path / "model.safetensors", classifier, card.completed_by(classifier))
            return classifier(IMAGES)

    return export


def cifar_resnet():
    network = torchvision.models.resnet18(num_classes=3)
    network.conv1, network.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    return network


@pytest.mark.parametrize(
    ("name", "more", "make"),
    [
        ("test_vit", {}, lambda: timm.create_model("test_vit", num_classes=3, img_size=32)),
        ("test_resnet", {}, lambda: timm.create_model("test_resnet", num_classes=3)),
        ("test_convnext", {}, lambda: timm.create_model("test_convnext", num_classes=3)),
        ("dla46_c", {}, lambda: timm.create_model("dla46_c", num_classes=3)),  # Its head is a convolution.
        (
            "test_vit",
            {"options": {"global_pool": "avg"}},
            lambda: timm.create_model("test_vit", num_classes=3, img_size=32, global_pool="avg"),
        ),
        ("torchvision:mobilenet_v3_small", {}, lambda: torchvision.models.mobilenet_v3_small(num_classes=3)),
        ("resnet18-cifar", {}, cifar_resnet),
        ("unused", {"factory": "tests.processes:with_dropout"}, lambda: with_dropout(3)),
    ],
)
def test_the_library_loads_them_strictly_and_gives_the_same_logits(exported, tmp_path, name, more, make):
    logits, network = exported(name, **more), make().eval()
    network.load_state_dict(load_file(tmp_path / "model.safetensors"), strict=True)
    torch.testing.assert_close(network(IMAGES), logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kind", "changes"), [("ViT", {"image_size": 32}), ("Dinov2", {}), ("ResNet", {})])
def test_transformers_loads_them_with_no_key_missing_or_left(exported, tmp_path, kind, changes):
    from transformers import AutoModelForImageClassification

    save_model(tmp_path / "hub", kind, **changes)
    logits = exported(f"hf:{tmp_path}/hub", pretrained=True)
    shutil.copy(tmp_path / "hub/config.json", tmp_path)
    network, report = AutoModelForImageClassification.from_pretrained(
        tmp_path, num_labels=3, output_loading_info=True
    )
    assert not any(report.values())
    torch.testing.assert_close(network(IMAGES).logits, logits, atol=1e-4, rtol=1e-4)
    assert str(tmp_path).encode() not in (tmp_path / "model.safetensors").read_bytes()


def test_features_that_the_library_has_no_head_for_are_refused(exported, tmp_path):
    save_model(tmp_path / "hub")
    with pytest.raises(fastood.InputError, match="has no classifier that reads the features"):
        exported(f"hf:{tmp_path}/hub", pretrained=True, layers=(1,))
    assert not (tmp_path / "model.safetensors").exists()


def test_the_file_names_its_classes_and_no_path_and_can_be_imported(data, trained, cli, tmp_path):
    file = tmp_path / "net.safetensors"
    assert cli("export", trained, file).status == 0
    with safe_open(file, "pt") as opened:
        facts = opened.metadata()["fastood"]
    assert json.loads(facts)["classes"] == Run(trained).metrics()["classes"]
    assert "/" not in facts
    assert (
        cli("import", file, data / "recipe.yaml", f"output={tmp_path}/again", "model.name=null").status == 0
    )
    assert_same_weights(trained, tmp_path / "again")


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoints/step-9.safetensors"])
def test_no_file_of_a_run_is_replaced(trained, cli, tmp_path, name):
    run = shutil.copytree(trained, tmp_path / "run")
    assert "a file of the run" in cli("export", trained, run / name).err
    assert_same_weights(trained, run)


def test_no_weights_of_another_program_are_replaced(trained, cli, tmp_path):
    save_file({"kept": torch.ones(1)}, tmp_path / "model.safetensors")
    assert cli("export", trained, tmp_path / "model.safetensors").status == 2
    assert list(load_file(tmp_path / "model.safetensors")) == ["kept"]


@pytest.mark.parametrize("keeping", ["optim.keep=last", "optim.keep=best", "optim.ema_decay=0.9"])
def test_a_checkpoint_is_imported_as_the_weights_that_its_run_keeps(data, cli, tmp_path, keeping):
    settings = "data.mean=0.3", "method.name=t2fnorm", "optim.name=adamw", "optim.lr=0.01", keeping
    fastood.fit(toy_recipe(data, f"output={tmp_path}/run", *settings))
    shutil.move(tmp_path / "run/model.safetensors", tmp_path)  # As if the run were not finished.
    (checkpoint,) = (tmp_path / "run/checkpoints").iterdir()
    assert (
        cli("import", checkpoint, data / "recipe.yaml", f"output={tmp_path}/again", "model.name=null").status
        == 0
    )
    assert_same_weights(tmp_path, tmp_path / "again")
    assert (
        read_model(tmp_path / "again/model.safetensors")[1] == read_model(tmp_path / "model.safetensors")[1]
    )
    first, again = (Run(tmp_path / name).assignment() for name in ("run", "again"))
    assert np.array_equal(first.sides, again.sides)
