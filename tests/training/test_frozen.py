import pytest
import torch
from safetensors.torch import load_file

import fastood
from fastood.models.classifier import Classifier
from tests.support import assert_same_weights, toy_recipe

PLAIN = "model.freeze=true", "data.augment={pad: 0, flip: false, crop: 12}", "runtime.precision=float32"


@pytest.mark.parametrize("settings", [PLAIN, ("model.freeze=true", "method.name=ternary_mixoe")])
def test_only_the_head_changes(data, trained, tmp_path, settings):
    fastood.fit(toy_recipe(data, f"output={tmp_path}", f"model.init={trained}", *settings))
    before, after = load_file(trained / "model.safetensors"), load_file(tmp_path / "model.safetensors")
    assert {name for name in before if not before[name].equal(after[name])} == {"head.weight", "head.bias"}


def test_features_are_computed_once_and_train_the_head_as_the_images_would(data, tmp_path, monkeypatch):
    counts, features = [], Classifier.features

    def counting(self, images):
        counts.append(len(images) * (images.ndim == 4 and len(images) > 2))  # Not a probe of two.
        return features(self, images)

    monkeypatch.setattr(Classifier, "features", counting)
    settings = *PLAIN, "optim.epochs=5", "eval.scores=[msp, knn]"
    fastood.fit(toy_recipe(data, f"output={tmp_path / 'once'}", *settings))
    assert sum(counts) == 96 + 24 + 153 + 10  # Training, validation and test images, and reserved outliers.
    monkeypatch.setattr("fastood.training.fit.trains_on_features", lambda recipe: False)
    fastood.fit(toy_recipe(data, f"output={tmp_path / 'each'}", *settings))
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("once", "each")]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def test_it_resumes_to_the_same_weights(data, tmp_path):
    whole, broken = (
        toy_recipe(data, f"output={tmp_path / name}", *PLAIN, "checkpoint.keep=2") for name in "ab"
    )
    fastood.fit(whole), fastood.fit(broken)
    for file in ("metrics.json", "model.safetensors", max((broken.output / "checkpoints").iterdir())):
        (broken.output / file).unlink()
    fastood.fit(broken)
    assert_same_weights(whole.output, broken.output)
