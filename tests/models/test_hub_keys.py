"""A run's tensors have the names of the hub's files, which every version of transformers reads."""

import pytest
import torch
from safetensors.torch import load_file

import fastood
from fastood.models.building import build_classifier
from fastood.models.weights import HUB_NETWORK, as_built, as_stored
from tests.hub_models import save_model
from tests.support import assert_same_weights, toy_recipe

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("Dinov2", {"use_swiglu_ffn": True}), ("ViT", {}), ("Swin", {}), ("Segformer", {}), ("ResNet", {})],
)
def test_stored_tensors_are_the_hub_file_s_and_either_naming_loads(tmp_path, kind, changes):
    save_model(tmp_path, kind, **changes)
    published = {HUB_NETWORK + name: each for name, each in load_file(tmp_path / "model.safetensors").items()}
    classifier = build_classifier(f"hf:{tmp_path}", 2, (16, 16), True)
    installed = classifier.state_dict()
    stored = as_stored(classifier, installed)
    torch.testing.assert_close(stored, published | classifier.head.state_dict(prefix="head."), atol=0, rtol=0)
    for tensors in (stored, installed):  # Format 2 has the second.
        torch.testing.assert_close(as_built(classifier, tensors), dict(installed), atol=0, rtol=0)


def test_a_checkpoint_has_those_names_too_and_resumes_exactly(data, tmp_path):
    save_model(hub := tmp_path / "hub", use_swiglu_ffn=True)
    keys = (
        f"model={{name: 'hf:{hub}', pretrained: true}}",
        "optim={name: adamw, lr: 0.001, epochs: 2, batch_size: 32, ema_decay: 0.9, keep: best}",
        "checkpoint={every: 1, keep: 2}",
    )
    fastood.fit(recipe := toy_recipe(data, f"output={tmp_path / 'run'}", *keys))
    first, last = sorted((recipe.output / "checkpoints").iterdir())
    published = set(load_file(hub / "model.safetensors"))
    assert {name.partition(HUB_NETWORK)[2] for name in load_file(first)} - {""} == published

    final = load_file(last)
    (recipe.output / "model.safetensors").rename(tmp_path / "model.safetensors")
    last.unlink()
    fastood.fit(recipe)
    assert_same_weights(recipe.output, tmp_path)
    torch.testing.assert_close(load_file(last), final, atol=0, rtol=0)
