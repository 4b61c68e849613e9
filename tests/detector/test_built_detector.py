"""What `fastood build` promises of fresh images, and what it does with tables, one class and mistakes."""

import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps

import fastood
from fastood.runs.folder import Run
from tests.inspection_line import SMALL
from tests.support import PATHS, coloured_images, random_images, save_all

pytestmark = pytest.mark.slow

NAMES = [name for _, name in PATHS[:3]]


def images_of(name, count, seed=0):
    return coloured_images([("", name)], count, [seed, ord(name[0])])[0]


@pytest.fixture
def photos(tmp_path):
    for name in NAMES:
        save_all(tmp_path / "photos" / name, images_of(name, 40))
    return tmp_path / "photos"


@pytest.fixture
def build(cli, tmp_path):
    def build(photos, *options):
        outcome = cli("build", photos, tmp_path / "run", *SMALL, *options)
        assert outcome.status == 0, outcome.err
        return json.loads((tmp_path / "run/metrics.json").read_text()), outcome.out

    return build


def verdicts(run, images):
    return np.array([each["verdict"] for each in fastood.Detector.load(run).predict(images)])


@pytest.mark.pages
def test_one_class_gets_a_detector(build, photos, tmp_path):
    metrics, _ = build(photos / "cat")
    page = (tmp_path / "run/report.html").read_text()
    assert "passed as known" in page and "right class" not in page and 'class="matrix"' not in page
    assert metrics["classes"] == ["cat"] and metrics["detector"]["acceptance"]["images"] == 34
    assert np.mean(verdicts(tmp_path / "run", images_of("cat", 100, 1)) == "known") > 0.8
    assert "known" not in verdicts(tmp_path / "run", images_of("fox", 20))


def test_near_duplicates_count_once_and_the_promise_holds(build, tmp_path):
    for name in NAMES:
        originals = images_of(name, 40)
        save_all(tmp_path / "copied" / name, [*originals, *originals[:, :, ::-1], *originals])
    promise = build(tmp_path / "copied")[0]["detector"]["acceptance"]
    assert promise["images"] == 306
    assert 98 <= promise["objects"] <= 102  # Plain colours differ so little that a few may be joined.
    assert promise["low"] < 0.92
    fresh = np.concatenate([images_of(name, 100, 1) for name in NAMES])
    assert np.mean(verdicts(tmp_path / "run", fresh) == "known") > 0.85


@pytest.mark.pages
def test_swapped_labels_lead_the_doubtful_ones_and_a_rare_class_is_shown(build, photos, tmp_path):
    (photos / "cat/003.png").rename(photos / "dog/was-cat.png")
    (photos / "fox/007.png").rename(photos / "cat/was-fox.png")
    save_all(photos / "bus", images_of("bus", 2))
    metrics, _ = build(photos)
    doubts = {each["name"]: each["prediction"] for each in metrics["doubtful"][:2]}
    assert doubts == {"dog/was-cat.png": "cat", "cat/was-fox.png": "fox"}
    gallery = (page := (tmp_path / "run/report.html").read_text()).partition("Doubtful labels")[2]
    assert '<img alt="dog/was-cat.png"' in gallery and ">bus<" in page.partition("Each class, among")[2]


def test_a_table_gives_the_labels_and_no_group_is_parted(build, photos, tmp_path):
    rows = [f"{name}/{at:03}.png,{name.upper()},{name}{at // 4}" for name in NAMES for at in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,class,group", *rows]))
    metrics, _ = build(photos, "--labels", tmp_path / "labels.csv")
    tested = np.load(tmp_path / "run/scores.npz")["index"]
    assert metrics["classes"] == ["CAT", "DOG", "FOX"] and set(np.bincount(tested // 4)) == {0, 4}
    assert metrics["detector"]["acceptance"]["objects"] == 30 - len(tested) // 4


def test_a_table_s_splits_are_taken_as_they_are(build, photos, tmp_path):
    splits = ["train"] * 25 + ["val"] * 10 + ["test"] * 5
    rows = [f"{name}/{at:03}.png,{name},{split}" for name in NAMES for at, split in enumerate(splits)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,class,split", *rows]))
    metrics, _ = build(photos, "--labels", tmp_path / "labels.csv")
    assert (metrics["sets"]["id"]["count"], metrics["detector"]["acceptance"]["images"]) == (15, 30)


def test_a_class_that_a_table_only_tests_on_may_be_held_out(build, photos, cli, tmp_path):
    rows = [
        f"{name}/{at:03}.png,{name},{'test' if at < 5 or name == 'fox' else 'train'}"
        for name in NAMES
        for at in range(40)
    ]
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,class,split", *rows]))
    outcome = cli("build", photos, tmp_path / "run", *SMALL, "--labels", table)
    assert (
        outcome.status == 2 and "'fox'" in outcome.err and "list them under data.holdout.class" in outcome.err
    )
    assert build(photos, "--labels", table, "data.holdout.class=fox")[0]["sets"]["L1"]["count"] == 40


def test_whole_images_are_served_alike_by_the_run_a_pickle_and_onnx(build, photos, cli, tmp_path):
    build(photos, "--fit", "whole")
    images = [Image.fromarray(images_of(name, 1, 1)[0]) for name in [*NAMES, "oak"]]
    images += [each.resize((48, 12)) for each in images]
    detector = fastood.Detector.load(tmp_path / "run", "cpu")
    answers = detector.predict(images)
    assert [each["class"] for each in answers[:3]] == NAMES
    assert pickle.loads(pickle.dumps(detector)).predict(images) == answers
    assert cli("export", tmp_path / "run", tmp_path / "out.onnx").status == 0
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["resize"] == [{"longer_side": 16}, {"centre": [16, 16]}]
    pixels = np.stack([ImageOps.pad(each, (16, 16), Image.BILINEAR) for each in images])
    labels, given, scores = session.run(["class", "verdict", "score"], {"images": pixels})
    assert [metadata["classes"][at] for at in labels[:3]] == NAMES
    assert [metadata["verdicts"][at] for at in given] == [each["verdict"] for each in answers]
    np.testing.assert_allclose(scores, [each["score"] for each in answers], atol=1e-2)


def test_calibrate_moves_the_promise_and_keeps_the_classes(build, photos, cli, tmp_path):
    build(photos)
    assert cli("calibrate", tmp_path / "run", "--accept", 0.5).status == 0
    promise = json.loads((tmp_path / "run/metrics.json").read_text())["detector"]["acceptance"]
    assert promise["low"] < 0.5 < promise["high"] and [each["name"] for each in promise["classes"]] == NAMES
    copies = save_all(tmp_path / "copies", images_of("cat", 3, 1).repeat(20, axis=0))
    assert "60 known images, 3 if copies" in cli("calibrate", tmp_path / "run", "--known", copies).out


def test_a_refused_build_leaves_every_file_as_it_was(build, photos, cli, tmp_path):
    one, other = (
        save_all(tmp_path / "one", random_images(5)),
        save_all(tmp_path / "other", random_images(6, 1)),
    )
    build(photos, "--unrelated", one, "--novel", other)
    run = tmp_path / "run"

    def files():
        return {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}

    before = files()
    outcome = cli("build", photos, run, *SMALL, "--unrelated", other, "--novel", one)
    assert outcome.status == 2 and "other images (unrelated)" in outcome.err and files() == before
    with Run(run).holding(".build.lock"):
        assert "Another process" in cli("build", photos, run, *SMALL).err and files() == before
    shutil.rmtree(run / "data")
    build(photos, "--unrelated", one, "--novel", other)
    assert (run / "data/photos.beton").read_bytes() == before[run / "data/photos.beton"]


@pytest.mark.parametrize(
    ("failing", "remedy"),
    [
        ("fastood.evaluation.features.FeatureStore._compute", ["--size", 20, "eval.batch_size=2"]),
        ("fastood.evaluation.finish.score_sets", ["eval.batch_size=4"]),
    ],
)
def test_after_running_out_of_memory_smaller_settings_are_taken(
    build, photos, cli, tmp_path, monkeypatch, failing, remedy
):
    def fail(*arguments, **options):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(failing, fail)
        assert cli("build", photos, tmp_path / "run", *SMALL).status == 1
    assert build(photos, *remedy)[0]["accuracy"] == 1


def test_near_duplicates_across_a_table_s_splits_are_not_tested_on(build, photos, tmp_path):
    save_all(photos / "mirrored", images_of("cat", 40)[:5, :, ::-1])
    rows = [f"{name}/{at:03}.png,{name},train" for name in NAMES for at in range(40)]
    rows += [f"mirrored/{at:03}.png,cat,test" for at in range(5)]
    save_all(photos / "fresh", images_of("cat", 43)[40:])
    rows += [f"fresh/{at:03}.png,cat,test" for at in range(3)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,class,split", *rows]))
    metrics = build(photos, "--labels", tmp_path / "labels.csv")[0]
    assert (metrics["sets"]["id"]["count"], metrics["copies"]) == (3, {"id": 5})


def test_three_groups_a_class_are_enough(build, photos, tmp_path):
    rows = [f"{name}/{at:03}.png,{name},day{at // 14}" for name in NAMES for at in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,class,group", *rows]))
    promise = build(photos, "--labels", tmp_path / "labels.csv")[0]["detector"]["acceptance"]
    assert [each["objects"] for each in promise["classes"]] == [2, 2, 2] and promise["low"] < 0.2


@pytest.mark.parametrize("known", [".", "cat"])
def test_a_few_examples_of_new_kinds_do_not_unseat_the_kernel_head(build, photos, tmp_path, known):
    detector = build(photos / known, "--novel", save_all(tmp_path / "new", images_of("oak", 8)))[0][
        "detector"
    ]
    assert (detector["score"], detector["forecast"]["basis"]) == ("kernel_head", "val_ood")
    assert detector["acceptance"]["images"] == (34 if known == "cat" else 102)
