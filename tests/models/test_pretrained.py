"""A pretrained network and its input are those of the library that it comes from."""

import json
import logging
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import fastood
from fastood.models.building import build_classifier
from fastood.models.colours import pretrained_colours
from fastood.models.hub import Origin
from fastood.runs.resolving import resolved
from tests.hub_models import MEAN, STD, save_model
from tests.support import KNOWN, random_images, toy_recipe

pytestmark = pytest.mark.slow

IMAGES = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def backbone(folder, size=16, **options):
    return build_classifier(f"hf:{folder}", 2, (size, size), True, **options).eval().backbone


def pretrained(data, name, *overrides):
    return toy_recipe(data, f"model={{name: '{name}', pretrained: true}}", *overrides)


@pytest.mark.parametrize("kind", ["Beit", "Data2VecVision", "Swin", "ConvNext", "ViT", "Segformer", "Hiera"])
def test_the_features_are_what_the_model_s_own_classifier_reads(tmp_path, kind):
    model = save_model(tmp_path, kind, "ForImageClassification")
    torch.testing.assert_close(model.classifier(backbone(tmp_path)(IMAGES)), model(IMAGES).logits)


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_model_that_also_reads_text_keeps_its_pooling(tmp_path, kind):
    outputs = save_model(tmp_path, kind).vision_model(IMAGES)
    torch.testing.assert_close(backbone(tmp_path)(IMAGES), outputs.pooler_output)
    tokens = outputs.last_hidden_state
    of_format_2 = tokens[:, 0] if kind == "CLIP" else tokens.mean(1)
    torch.testing.assert_close(backbone(tmp_path, origin=Origin(legacy_pooling=True))(IMAGES), of_format_2)


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    import transformers

    save_model(tmp_path, "ViTMAE")
    unmasked, ours = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0), backbone(tmp_path)
    torch.testing.assert_close(ours(IMAGES), unmasked(IMAGES).last_hidden_state[:, 0])
    assert ours(IMAGES).equal(ours(IMAGES))


def test_a_model_that_takes_patches_is_refused(tmp_path):
    save_model(tmp_path, "Siglip2")
    with pytest.raises(fastood.InputError, match="does not turn whole images alone into features"):
        backbone(tmp_path)


def test_transformers_weights_that_would_stay_random_are_refused(tmp_path):
    save_model(tmp_path)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file({name.replace("layernorm", "last_norm"): each.clone() for name, each in weights.items()}, file)
    with pytest.raises(fastood.InputError, match=r"layernorm\.bias.* would stay random"):
        backbone(tmp_path)


@pytest.mark.parametrize("silenced", [logging.NOTSET, logging.CRITICAL])
def test_timm_weights_that_would_stay_random_are_refused(tmp_path, monkeypatch, request, silenced):
    logging.disable(silenced)
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    weights = timm.create_model("test_resnet").state_dict()
    weights["other.weight"] = weights.pop("layer4.0.conv2.weight")
    save_file(weights, file := tmp_path / "published.safetensors")
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: str(file))
    with pytest.raises(fastood.InputError, match=r"layer4\.0\.conv2\.weight.* would stay random"):
        build_classifier("test_resnet", 2, (16, 16), True)


@pytest.mark.parametrize("name", ["vit_base_patch16_224", "vit_base_patch16_clip_224.openai", "test_vit"])
def test_a_timm_name_brings_its_mean_with_or_without_a_tag(data, name):
    with torch.device("meta"):
        own = timm.data.resolve_model_data_config(timm.create_model(name))
    ours = resolved(pretrained(data, name)).data
    assert (ours.mean, ours.std) == (own["mean"], own["std"])


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("resnet18.a1_in1k", [], "bicubic"),
        ("resnet18.tv_in1k", [], "bilinear"),
        ("resnet18.a1_in1k", ["data.interpolation=bilinear"], "bilinear"),
        ("resnet18.a1_in1k", ["model.pretrained=false"], "bilinear"),
    ],
)
def test_timm_s_weights_bring_their_filter(data, name, overrides, expected):
    assert resolved(pretrained(data, name, *overrides)).data.interpolation == expected


@pytest.mark.parametrize("expected", ["bilinear", "bicubic"])
def test_a_processor_brings_its_filter(data, tmp_path, expected):
    import transformers

    save_model(tmp_path, "ViT")
    transformers.ViTImageProcessor(resample=Image.Resampling[expected.upper()]).save_pretrained(tmp_path)
    assert resolved(pretrained(data, f"hf:{tmp_path}")).data.interpolation == expected


def test_a_stored_run_that_names_no_filter_stays_bilinear(data, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    recipe = pretrained(data, "resnet18.a1_in1k", f"output={run}")
    (run / "recipe.yaml").write_text(recipe.to_yaml().replace("  interpolation: bilinear\n", ""))
    assert resolved(recipe).data.interpolation == "bilinear"


@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        ("EfficientNet", {"include_top": True, "image_mean": MEAN, "image_std": STD}),
        ("EfficientNet", {"include_top": False, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}),
        ("ViT", {"do_rescale": False, "image_mean": 120.0, "image_std": 60.0}),
        ("ViT", {"do_normalize": False}),
    ],
)
def test_a_network_gets_what_its_processor_would_give_it(data, tmp_path, kind, steps):
    import transformers

    model = save_model(tmp_path, kind)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**{"do_resize": False} | steps)
    processor.save_pretrained(tmp_path)
    pixels, own = random_images(1, 0, 32, 32)[0], resolved(pretrained(data, f"hf:{tmp_path}")).data
    ours, seen = backbone(tmp_path, 32), []
    ours.network.register_forward_pre_hook(lambda _, __, given: seen.append(given), with_kwargs=True)
    ours(torch.from_numpy((pixels / 255 - own.mean) / own.std).float().permute(2, 0, 1)[None])
    theirs = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(seen[0]["pixel_values"], theirs, atol=1e-3, rtol=1e-4)
    assert type(ours.network) is type(model)


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ({"image_processor_type": "SamImageProcessor"}, "pads an image"),
        ({"image_processor_type": "Siglip2ImageProcessor"}, "cuts an image into patches"),
        ({"image_processor_type": "DonutImageProcessor"}, "has the step do_thumbnail"),
    ],
)
def test_a_processor_that_does_more_is_refused(tmp_path, steps, fault):
    save_model(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(steps))
    with pytest.raises(fastood.InputError, match=fault):
        pretrained_colours(f"hf:{tmp_path}")


def test_a_recipe_may_do_without_the_processor_and_is_warned(data, tmp_path):
    save_model(hub := tmp_path / "hub")
    (hub / "preprocessor_config.json").write_text('{"image_processor_type": "Siglip2ImageProcessor"}')
    keys = f"output={tmp_path / 'run'}", "optim.epochs=1", "data.mean=0.5", "data.std=0.5"
    assert "cuts an image into patches" in fastood.fit(pretrained(data, f"hf:{hub}", *keys))["warnings"][0]


def test_evaluating_and_importing_a_run_s_network_give_the_run_s_figures(data, tmp_path, cli):
    save_model(hub := tmp_path / "hub", "CLIP")
    run, keys = tmp_path / "run", ("model.layers=1", "optim.epochs=1")
    rows = fastood.fit(pretrained(data, f"hf:{hub}", f"output={run}", *keys))["rows"]
    network = fastood.Detector.load(run, "cpu").classifier
    assert fastood.evaluate(network, pretrained(data, f"hf:{hub}", *keys), KNOWN)["rows"] == rows

    bare = tmp_path / "bare.yaml"
    bare.write_text((data / "recipe.yaml").read_text().replace("model: {name: small-cnn}", ""))
    hub.rename(tmp_path / "gone")
    outcome = cli("import", run / "model.safetensors", bare, f"output={tmp_path / 'imported'}")
    assert outcome.status == 0, outcome.err
    ours, theirs = (np.load(each / "scores.npz")["energy"] for each in (tmp_path / "imported", run))
    np.testing.assert_array_equal(ours, theirs)
