import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import fastood
from fastood.models.building import build_classifier
from tests.support import toy_recipe


@pytest.mark.parametrize(
    ("name", "width"), [("resnet18", 512), ("test_vit", 64), ("mobilenetv3_small_050", 1024)]
)
def test_any_timm_model_has_features_and_a_linear_head(name, width):
    classifier, images = build_classifier(name, 7, (32, 32)).eval(), torch.randn(2, 3, 32, 32)
    assert classifier.features(images).shape == (2, width)
    torch.testing.assert_close(classifier(images), classifier.head(classifier.features(images)))


@pytest.mark.slow
def test_a_pretrained_run_starts_from_the_hub_s_weights_and_loads_without_it(data, tmp_path, monkeypatch):
    published = timm.create_model("test_resnet").state_dict()
    save_file(published, file := tmp_path / "published.safetensors")
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: str(file))
    settings = "model={name: test_resnet, pretrained: true}", "optim={backbone_lr_scale: 0, epochs: 8}"
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}/run", *settings))
    trained = load_file(tmp_path / "run/model.safetensors")
    assert trained["backbone.layer4.0.conv2.weight"].equal(published["layer4.0.conv2.weight"])
    assert len(trained["head.weight"]) == 4 and metrics["accuracy"] > 0.5
    file.unlink()
    assert fastood.Detector.load(tmp_path / "run").classes == ["cat", "dog", "bus", "car"]
    with pytest.raises(fastood.InputError, match=r"Check the network, or set model\.pretrained=false"):
        fastood.fit(toy_recipe(data, f"output={tmp_path}/other", *settings))
