"""transformers' backbones, and the normalisation that pretrained weights bring."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch

import fastood
from fastood.models.building import build_classifier
from fastood.models.hub import _salient_mean
from tests.hub_models import MEAN, STD, save_model
from tests.support import random_images, toy_recipe

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["Dinov2", "ViT", "ResNet"])
def test_the_features_are_the_model_s_own_at_any_size(tmp_path, kind):
    model, images = save_model(tmp_path, kind), torch.randn(3, 3, 24, 24)
    outputs = model(
        images, output_hidden_states=True, **{"interpolate_pos_encoding": True} if kind == "ViT" else {}
    )
    summary = outputs.pooler_output.flatten(1) if kind == "ResNet" else outputs.last_hidden_state[:, 0]
    plain, layered = (
        build_classifier(f"hf:{tmp_path}", 2, (24, 24), True, each).eval() for each in ([], [1])
    )
    torch.testing.assert_close(plain.features(images), summary)
    first = outputs.hidden_states[1].mean((2, 3) if kind == "ResNet" else 1)
    standard = [
        (each - each.mean(1, True)) / (each.var(1, False, True) + 1e-5).sqrt() for each in (summary, first)
    ]
    torch.testing.assert_close(layered.features(images), torch.cat(standard, 1), atol=1e-4, rtol=1e-4)


def test_a_run_has_the_weights_normalisation_and_needs_neither_the_model_nor_its_code(data, tmp_path, cli):
    save_model(hub := tmp_path / "hub")
    (hub / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((hub / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Model"}}
    (hub / "config.json").write_text(json.dumps(config))
    model = f"model={{name: 'hf:{hub}', pretrained: true}}"
    recipe = toy_recipe(data, f"output={tmp_path / 'run'}", model, "optim.epochs=1")
    assert fastood.fit(recipe)["warnings"] == []
    saved = fastood.Recipe.from_yaml(tmp_path / "run/recipe.yaml").data
    assert (saved.mean, saved.std) == (MEAN, STD)

    shutil.rmtree(hub)
    fastood.fit(recipe)
    table, scores = (
        np.load(tmp_path / "run/scores.npz"),
        fastood.Detector.load(recipe.output).score(random_images(23, 4)),
    )
    np.testing.assert_allclose(scores["energy"], table["energy"][table["set"] == "noise"], 1e-2)
    further = toy_recipe(
        data, f"output={tmp_path / 'further'}", f"model.name=hf:{hub}", f"model.init={recipe.output}"
    )
    assert fastood.fit(further)["warnings"] == []
    assert fastood.Recipe.from_yaml(further.output / "recipe.yaml").data.mean == (0.5, 0.4, 0.3)
    assert not (tmp_path / "ran").exists()


def test_a_run_keeps_the_normalisation_that_it_began_with(data, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False})
    )
    model = "model={name: test_resnet.r160_in1k, pretrained: true}", "optim.epochs=1"
    assert timm.get_pretrained_cfg("test_resnet.r160_in1k").mean == (0.5, 0.5, 0.5)
    fastood.fit(toy_recipe(data, f"output={tmp_path / 'new'}", *model))
    assert fastood.Recipe.from_yaml(tmp_path / "new/recipe.yaml").data.std == (0.5, 0.5, 0.5)

    imagenet = "data.mean=[0.485, 0.456, 0.406]", "data.std=[0.229, 0.224, 0.225]"
    began = fastood.fit(toy_recipe(data, f"output={tmp_path / 'old'}", *model, *imagenet))
    assert "was trained with data.mean=[0.5, 0.5, 0.5]" in began["warnings"][0]
    (tmp_path / "old/metrics.json").unlink()
    assert fastood.fit(toy_recipe(data, f"output={tmp_path / 'old'}", *model))["rows"] == began["rows"]


def test_what_is_no_image_model_is_refused(data, tmp_path, cli):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoModel": "own.Model"}}')
    outcome = cli("train", data / "recipe.yaml", f"model.name=hf:{tmp_path}")
    assert outcome.status == 2 and "no model that transformers has the code of" in outcome.err
    assert "is for transformers' models" in cli("train", data / "recipe.yaml", "model.layers=1").err


def test_the_salient_mean_is_that_of_the_patch_that_stands_out():
    patches = torch.randn(16) + 0.1 * torch.randn(1, 200, 16)
    patches[0, 7] = torch.randn(16)
    expected = torch.nn.functional.layer_norm(patches[0, 7], (16,))
    torch.testing.assert_close(_salient_mean(patches)[0], expected, atol=1e-3, rtol=0)
