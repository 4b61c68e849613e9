"""What `fastood build` makes of images as they really come."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import fastood
from fastood.detector.inputs import normalised
from fastood.runs.folder import Run
from tests.hub_models import save_model
from tests.inspection_line import CLASSES, KEYS, SIZE, SMALL, parts, save_parts
from tests.support import random_images, save_all

pytestmark = pytest.mark.slow


def metrics_of(run):
    return json.loads(Path(run, "metrics.json").read_text())


@pytest.mark.parametrize("photos", ["photos", "photos/nut"])
def test_nothing_is_trained(line, cli, monkeypatch, photos):
    monkeypatch.setattr("fastood.training.fit.fit", None)
    assert cli("build", photos, "new", *SMALL).status == 0
    assert not Path("new/checkpoints").exists()


def test_keys_of_the_optimiser_ask_for_training(line, cli):
    assert cli("build", "photos", "new", *SMALL, "optim.epochs=2").status == 0
    assert Run(Path("new")).record()["steps"] > 0


def test_the_classifier_names_the_class_and_the_probability_that_predict_does(line):
    detector = fastood.Detector.load("run", "cpu")
    pixels = np.concatenate([random_images(30, height=SIZE, width=SIZE), parts("nut", 5, 1)])
    answers = detector.predict(pixels)
    with torch.no_grad():
        chances, labels = (
            detector.classifier(normalised(torch.tensor(pixels), detector.preprocessing)).softmax(1).max(1)
        )
    assert [detector.classes[label] for label in labels] == [each["class"] for each in answers]
    np.testing.assert_allclose(chances, [each["probability"] for each in answers], atol=1e-3)


def strips(name, count, seed):
    """Only their left ends show the class."""
    return np.concatenate(
        [parts(name, count, seed), parts("belt", count, seed), parts("rail", count, seed)], axis=2
    )


def test_wide_images_are_seen_whole_at_their_own_shape(tmp_path):
    for name in CLASSES:
        save_all(tmp_path / "photos" / name, strips(name, 20, ord(name[0])))
    detector = fastood.build(tmp_path / "photos", tmp_path / "run", size=SIZE, overrides=KEYS)
    fresh = np.concatenate([strips(name, 5, 1) for name in CLASSES])
    assert [each["class"] for each in detector.predict(fresh)] == np.repeat(CLASSES, 5).tolist()
    assert detector.export(tmp_path / "out.onnx")["resize"][0] == {"stretch": [3 * SIZE, SIZE]}
    (labels,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(["class"], {"images": fresh})
    assert labels.tolist() == np.repeat([0, 1, 2], 5).tolist()


def test_a_photograph_that_the_camera_turned_counts_as_it_is_seen(tmp_path):
    (tmp_path / "photos").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for at, pixels in enumerate(strips("nut", 8, 0)):
        Image.fromarray(pixels).save(tmp_path / f"photos/{at}.jpg", exif=exif)
    detector = fastood.build(tmp_path / "photos", tmp_path / "run", size=SIZE, overrides=KEYS)
    assert detector.preprocessing.crop == (3 * SIZE, SIZE)


def only_squares(classes):
    return torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(3 * SIZE * SIZE, 16), torch.nn.Linear(16, classes)
    )


def test_a_network_that_takes_only_squares_gets_the_whole_image_as_one(tmp_path):
    save_all(tmp_path / "photos", strips("nut", 8, 0))
    keys = [f"model.factory={__name__}:only_squares"]
    detector = fastood.build(tmp_path / "photos", tmp_path / "run", size=SIZE, overrides=keys)
    assert detector.preprocessing.steps[0].as_saved() == {"stretch": [SIZE, SIZE]}


def test_crops_of_one_photograph_stay_on_one_side(tmp_path):
    random = np.random.default_rng(0)
    for name in CLASSES:
        colours = random.uniform(60, 200, (20, 1, 1, 3))
        photographs = (colours + random.normal(0, 25, (20, 72, 72, 1))).clip(0, 255).astype(np.uint8)
        crops = [each[y : y + 64, x : x + 64] for each in photographs for y, x in [(0, 0), (8, 3), (4, 8)]]
        save_all(tmp_path / "photos" / name, crops)
    fastood.build(tmp_path / "photos", tmp_path / "run", size=64, overrides=KEYS)
    sides = Run(tmp_path / "run").assignment().sides.reshape(-1, 3)
    assert (sides == sides[:, :1]).all()
    assert (sides == 2).any()


def write_table(photos, group_size, heading="file,class,group"):
    files = sorted(each.relative_to(photos) for each in photos.rglob("*.png"))
    rows = [f"{file},{file.name.split('_')[0]},{at // group_size}" for at, file in enumerate(files)]
    Path("labels.csv").write_text("\n".join([heading, *rows]))


@pytest.fixture
def flat(line):
    Path("flat").mkdir()
    for file in Path("photos").rglob("*.png"):
        shutil.copy(file, f"flat/{file.parent.name}_{file.name}")
    return Path("flat")


def test_a_later_build_remembers_the_table_its_columns_and_its_groups(flat, cli):
    write_table(flat, 4, "scan,dx,lot")
    columns = "--image", "scan", "--label", "dx", "--group", "lot"
    assert cli("build", flat, "one", *SMALL, "--labels", "labels.csv", *columns).status == 0
    assert cli("build", flat, "two", "--from", "one").status == 0
    assert metrics_of("two")["classes"] == CLASSES
    assert metrics_of("two")["detector"]["acceptance"] == metrics_of("one")["detector"]["acceptance"]


def test_a_remembered_table_must_be_there_and_have_the_new_images(flat, cli):
    write_table(flat, 4)
    assert cli("build", flat, "one", *SMALL, "--labels", "labels.csv").status == 0
    save_parts(flat, {"clip": 5})
    assert "lacks 5 images" in cli("build", flat, "two", "--from", "one").err
    Path("labels.csv").unlink()
    assert "which is gone. Give --labels" in cli("build", flat, "two", "--from", "one").err


def test_a_flat_folder_does_not_turn_several_classes_into_one(flat, cli):
    assert "Give --labels" in cli("build", flat, "new", "--from", "run").err


def test_groups_that_an_earlier_split_parted_are_split_anew(flat, cli):
    write_table(flat, 10)
    assert cli("build", flat, "new", "--from", "run", "--labels", "labels.csv").status == 0
    sides = Run(Path("new")).assignment().sides.reshape(-1, 10)
    assert (sides == sides[:, :1]).all()
    assert metrics_of("new")["sets"]["id"]["count"] == 30


def test_a_folder_that_is_named_as_a_known_class_is_no_new_kind(line, cli):
    save_parts(Path("test"), {"nut": 20, "clip": 8}, 1)
    assert "left out 20 images in 'nut'" in cli("build", "photos/nut", "new", *SMALL, "--novel", "test").err
    assert metrics_of("new")["detector"]["forecast"]["aurocs"]["kernel_head"] > 0.95


def test_one_varied_class_brings_no_word_of_unrelated_images(line, cli):
    save_all(Path("photos/nut/odd"), [np.zeros((SIZE, SIZE, 3), np.uint8)])
    shutil.move("photos/nut/odd/000.png", "photos/nut/odd.png")
    outcome = cli("build", "photos/nut", "new", *SMALL, "data.test_fraction=0.03")
    assert metrics_of("new")["detector"]["domain"] < -1
    assert "unrelated" not in outcome.out + outcome.err


def test_a_table_s_absolute_paths_stop_neither_a_scan_nor_a_later_build(line, cli):
    rows = [f"{file.absolute()},{file.parent.name}" for file in Path("photos").rglob("*.png")]
    Path("labels.csv").write_text("\n".join(["file,class", *rows]))
    assert cli("build", "photos", "one", *SMALL, "--labels", "labels.csv").status == 0
    assert cli("scan", "one", "photos/nut", "--output", "out").status == 0
    assert cli("build", "photos", "two", "--from", "one").status == 0


def test_a_later_build_whose_groups_span_the_earlier_split_can_be_repeated(flat, cli):
    write_table(flat, 3)
    arguments = "build", flat, "new", "--from", "run", "--labels", "labels.csv"
    assert cli(*arguments).status == 0
    shutil.rmtree("new/data")
    assert "is finished" in cli(*arguments).err


@pytest.mark.parametrize("key", ["model.layers=[2]", "model.layers=[1,2]", "model.salient=false"])
def test_a_later_build_takes_no_features_of_other_layers(line, cli, key):
    save_model(line / "hub")
    assert cli("build", "photos", "one", "--size", SIZE, "model.name=hf:hub", "model.layers=[1]").status == 0
    assert "had the features of 0 of" in cli("build", "photos", "two", "--from", "one", key).err
