import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import fastood
from fastood.methods.registry import METHODS
from fastood.models.building import build_classifier
from fastood.runs.resolving import resolved
from fastood.runs.start import open_splits, starting_network
from tests.support import LEVELS, PATHS, assert_same_weights, coloured_images, toy_recipe, write_images

MIXING = ["inter_mixup", "intra_mixup", "mixoe", "ternary_mixoe"]
CASES = [[f"method.name={name}", f"method.mix={mix}"] for name in MIXING for mix in ("linear", "cut")]
CASES += [[f"method.name={name}"] for name in METHODS if name not in (*MIXING, "energy", "logitnorm")]
CASES += [["method.name=logitnorm", "method.tau=0.2"]]  # The default's steps are too long for eight epochs.
CASES += [["method.name=energy", "method.m_in=-5", "method.m_out=-2"]]  # The default margins are CIFAR-10's.


@pytest.mark.parametrize("overrides", CASES, ids=" ".join)
@pytest.mark.slow
def test_every_method_learns(data, tmp_path, overrides):
    recipe = toy_recipe(data, f"output={tmp_path}/run", "optim.epochs=8", "optim.lr=0.02", *overrides)
    assert fastood.fit(recipe)["accuracy"] >= 0.9


@pytest.mark.cpu
def test_the_trainer_is_the_plain_loop(data, tmp_path):
    recipe = toy_recipe(
        data, f"output={tmp_path}/run", "method.name=mixoe", "optim.epochs=1", "optim.lr=0.01"
    )
    fastood.fit(recipe)
    torch.manual_seed(0)
    network = build_classifier("small-cnn", 4, (10, 10))
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 5])
    for batch in fastood.Loader(recipe).epoch(0):
        logits = network(batch.images)
        clean, mixed = (F.cross_entropy(logits[rows], batch.targets[rows]) for rows in batch.views.values())
        optimizer.zero_grad()
        (clean + mixed).backward()
        optimizer.step()
        scheduler.step()
    saved = load_file(tmp_path / "run/model.safetensors")
    torch.testing.assert_close(saved, dict(network.state_dict()), atol=2e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.cpu
def test_training_from_a_run_s_recipe_repeats_it(trained, tmp_path):
    fastood.fit(
        fastood.Recipe.from_yaml(trained / "recipe.yaml", [f"output={tmp_path}/run", "data.source=streamed"])
    )
    assert_same_weights(trained, tmp_path / "run")


@pytest.mark.parametrize("batch_size", [2, 12, 1000])
@pytest.mark.slow
def test_one_image_classes_and_awkward_batches(data, tmp_path, batch_size):
    path = write_images(
        tmp_path / "few.beton", *coloured_images(PATHS, [1, 1, 1, 1, 10, 1], 0), PATHS, LEVELS
    )
    settings = (
        f"data.train={path}",
        "data.val_fraction=0",
        "method.name=intra_mixup",
        f"optim.batch_size={batch_size}",
    )
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}/run", *settings))
    assert json.loads((tmp_path / "run/run.json").read_text())["steps"] == 2 * max(1, 13 // batch_size)
    assert metrics["detector"]["acceptance"]["from_test"]  # No image is left to validate on.


def test_bfloat16_keeps_the_weights_and_logits_in_float32(data, tmp_path):
    recipe = toy_recipe(data, f"output={tmp_path}/run", "runtime.precision=bfloat16", "optim.epochs=5")
    assert fastood.fit(recipe)["accuracy"] > 0.9
    with torch.autocast("cpu", torch.bfloat16):
        assert (
            fastood.Detector.load(recipe.output, "cpu").classifier(torch.ones(1, 3, 10, 10)).dtype
            == torch.float32
        )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=resnet18-cifr", "Did you mean 'resnet18-cifar'?"),
        ("model.name=resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'?"),
        pytest.param("model.name=vgg11", "cannot take 10x10 RGB images", marks=pytest.mark.slow),
        ("model.pretrained=true", "small-cnn has no pretrained weights"),
        ("model.init=/absent", "model.init: /absent is not a run folder"),
        ("model.factory=absent:network", "cannot import 'absent:network'"),
        ("data.holdout.class=[wolf]", "there is no class 'wolf'"),
    ],
)
def test_a_bad_recipe_is_refused_before_its_folder_is_made(data, cli, tmp_path, override, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", override)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


def test_init_keeps_the_backbone_and_each_class_s_row_by_name(data, trained):
    recipe = toy_recipe(data, f"model.init={trained}", "data.holdout.class=[]")
    weights, old = (
        starting_network(recipe, open_splits(recipe)).classifier.state_dict(),
        load_file(trained / "model.safetensors"),
    )
    assert weights["backbone.0.weight"].equal(old["backbone.0.weight"])
    assert weights["head.weight"][[0, 1, 3, 4]].equal(old["head.weight"])  # cat, dog, (fox), bus, car


def test_init_brings_its_normalisation(data, tmp_path):
    fastood.fit(toy_recipe(data, f"output={tmp_path}", "data.mean=0.1", "data.std=0.9", "optim.epochs=1"))
    taken = resolved(toy_recipe(data, f"model.init={tmp_path}")).data
    assert (taken.mean, taken.std) == ((0.1,) * 3, (0.9,) * 3)


def test_energy_margins_are_the_starting_model_s_mean_energies(data, trained, tmp_path):
    margins = "method={name: energy, m_in: auto, m_out: -2}"
    recipe = toy_recipe(data, f"output={tmp_path}/run", f"model.init={trained}", margins)
    fastood.fit(recipe)
    images = coloured_images(PATHS, 30, 1)[0][open_splits(recipe).train.indices]
    used = json.loads((tmp_path / "run/run.json").read_text())["method"]
    assert used["m_in"] == pytest.approx(
        -fastood.Detector.load(trained).score(images)["energy"].mean(), abs=1e-3
    )
    assert used["m_out"] == -2


@pytest.mark.slow
def test_help_imports_neither_torch_nor_ffcv():
    command = [sys.executable, "-X", "importtime", "-m", "fastood", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "ffcv", "numba"}


@pytest.mark.slow
def test_a_second_process_compiles_none_of_our_numba_code(data):
    script = """
import sys, fastood
from numba.core import event
method = "method={name: ternary_mixoe, in_in: same_class, partners: batch}"
recipe = fastood.Recipe.from_yaml(sys.argv[1], [method])
with event.install_recorder("numba:compile") as recorder:
    list(fastood.Loader(recipe).epoch(0))
print(len(recorder.buffer))
"""
    command = [sys.executable, "-c", script, data / "recipe.yaml"]
    compilations = [
        subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2)
    ]
    assert compilations[1].strip() == "0"
