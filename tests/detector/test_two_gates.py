"""A detector with two gates: choosing its score, serving, calibrating and exporting it."""

import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import fastood
from fastood.evaluation.probability import class_temperature
from fastood.evaluation.scores import SCORES
from fastood.models.classifier import Classifier
from tests.evaluation.tuning_images import KNOWN_PATHS, NOVEL, VALIDATION
from tests.support import LEVELS, ROOT, coloured_images, random_images, save_all, toy_recipe, write_images

GATES = "detector.score=energy_knn", "detector.domain_score=knn", "eval.knn_k=5"
MIXED = np.concatenate(
    [VALIDATION[0], NOVEL, coloured_images([("plant", "oak")], 6, 1)[0], random_images(9, 2)]
)


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.detector.calibrate.write_run_page", lambda folder: None)
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def gated(run, cli):
    outcome = cli("eval", run, *GATES, "eval.scores=[energy_knn, knn]")
    assert outcome.status == 0, outcome.err
    return run


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def assert_confusion_is_of_the_thresholds(run):
    thresholds, table = fastood.Detector.load(run).thresholds, np.load(run / "scores.npz")
    for name in ("id", "L2", "noise"):
        score, domain = (table[each][table["set"] == name] for each in ("energy_knn", "knn"))
        inside = domain >= thresholds.domain
        counts = (
            sum(inside & (score >= thresholds.upper)),
            sum(inside & (score < thresholds.upper)),
            sum(~inside),
        )
        assert tuple(metrics_of(run)["confusion"][name].values()) == counts


def test_the_verdicts_follow_both_gates(gated):
    assert_confusion_is_of_the_thresholds(gated)
    confusion = metrics_of(gated)["confusion"]
    assert confusion["noise"]["true_ood"] == 23 and confusion["id"]["known"] > 35
    assert np.load(gated / "scores.npz")["name"][0] == "0.png"


def test_without_outliers_the_known_images_alone_set_the_domain_gate(data, tmp_path):
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}", "data.outliers=null", *GATES))
    assert not metrics["detector"]["findings"] and metrics["confusion"]["noise"]["true_ood"] > 20


def test_auto_chooses_on_the_examples_of_new_kinds(run, cli, tmp_path):
    known = write_images(tmp_path / "val.beton", *VALIDATION, KNOWN_PATHS, LEVELS)
    files = f"data.val={known}", f"data.val_ood.new={write_images(tmp_path / 'new.beton', NOVEL)}"
    outcome = cli(
        "eval", run, *files, "detector.score=auto", "eval.scores=[energy_knn, energy, knn, msp, cos]"
    )
    forecast, detector = metrics_of(run)["detector"]["forecast"], fastood.Detector.load(run)
    inside, novel = detector.score(VALIDATION[0]), detector.score(NOVEL)
    for name in inside.keys() - {"domain_knn"}:
        auroc = roc_auc_score(np.arange(52) < 32, np.r_[inside[name], novel[name]])
        assert forecast["aurocs"][name] == pytest.approx(auroc, abs=0.01)
    chosen = metrics_of(run)["detector"]["score"]
    assert forecast["aurocs"][chosen] == max(forecast["aurocs"].values()) and "as it is set" in outcome.out
    caught = np.mean(novel[chosen] < np.sort(inside[chosen])[4:6].mean())  # 27 of the 32 pass.
    assert forecast["shares"][0] == {"accept": 0.8, "caught": pytest.approx(caught, abs=0.051)}


def test_auto_can_leave_known_classes_out_and_never_sees_a_test_image(run, cli, tmp_path):
    other = write_images(tmp_path / "other.beton", *VALIDATION, KNOWN_PATHS, LEVELS)
    assert cli("eval", run, "detector.score=auto").status == 0
    detector = metrics_of(run)["detector"]
    assert (
        detector["forecast"]["basis"] == "left_out"
        and detector["forecast"]["aurocs"][detector["score"]] > 0.95
    )
    assert cli("eval", run, "detector.score=auto", "data.ood={}", f"data.test={other}").status == 0
    after = metrics_of(run)["detector"]
    assert [after[key] for key in ("forecast", "upper")] == [detector[key] for key in ("forecast", "upper")]


def test_early_knn_equals_its_formula(data, run, cli):
    assert cli("eval", run, "eval.scores=early_knn").status == 0
    first_block = fastood.Detector.load(run, "cpu").classifier.backbone[:3].requires_grad_(False)
    loader = fastood.Loader(toy_recipe(data))

    def pooled(batches):
        images, targets = (
            torch.cat(each) for each in zip(*((b.images, b.targets) for b in batches), strict=True)
        )
        maps = first_block(images).double().flatten(2).numpy()
        return np.hstack([maps.mean(2), maps.std(2)]), targets.argmax(1).numpy()

    (train, labels), (test, _) = (
        pooled(loader._in_order([loader._splits.train], True)),
        pooled(loader.test("L2")),
    )
    within = np.cov((train - np.array([train[labels == each].mean(0) for each in labels])).T, bias=True)
    inverse = np.linalg.inv(within + 1e-6 * np.trace(within) / len(within) * np.eye(len(within)))
    table = np.load(run / "scores.npz")
    expected = 1 / (0.01 + np.sort(cdist(test, train, "mahalanobis", VI=inverse))[:, 4])
    np.testing.assert_allclose(table["early_knn"][table["set"] == "L2"], expected, 2e-2)


@pytest.mark.parametrize("temperature", [0.3, 4.0])
def test_the_temperature_of_the_probabilities_is_recovered(temperature):
    random, head = np.random.default_rng(0), torch.nn.Linear(5, 5, bias=False)
    head.weight.data, logits = torch.eye(5), random.normal(0, 2 * temperature, (5000, 5))
    labels = torch.tensor([random.choice(5, p=each) for each in softmax(logits / temperature, 1)])
    fitted = class_temperature(Classifier(torch.nn.Identity(), head), torch.tensor(logits).float(), labels)
    assert fitted == pytest.approx(temperature, rel=0.06)


def test_every_form_of_an_image_gets_the_same_answer(gated, tmp_path):
    pixels = random_images(1, 3, 30, 20)[0]
    Image.fromarray(pixels).save(path := tmp_path / "image.png")
    detector = fastood.Detector.load(gated)
    forms = [
        path.read_bytes(),
        io.BytesIO(path.read_bytes()),
        Image.open(path),
        pixels,
        pixels[None],
        torch.tensor(pixels),
    ]
    (expected,) = detector.predict(paths=str(path))
    assert list(expected) == ["path", "class", "score", "verdict", "domain_score", "probability"]
    for form in forms:
        assert detector.predict(form) == [expected | {"path": None}]
    assert (
        len(detector.predict([path, forms[0], forms[2], pixels])) == 4 and 0.25 <= expected["probability"] < 1
    )
    for wrong in (pixels / 255, pixels.transpose(2, 0, 1), 7):
        with pytest.raises(fastood.InputError, match="Expected"):
            detector.predict(wrong)


def test_a_broken_image_can_be_skipped(gated, cli, tmp_path):
    folder = save_all(tmp_path / "images", random_images(3))
    intact = cli("predict", gated, folder, "--json").out.splitlines()
    (folder / "001.png").write_bytes(b"broken")
    outcome = cli("predict", gated, folder, "--json", "--skip-bad")
    assert outcome.status == 0 and "001.png" in outcome.err
    assert [json.loads(line)["score"] for line in outcome.out.splitlines()] == pytest.approx(
        [json.loads(line)["score"] for line in intact[::2]], rel=1e-2
    )
    assert [list(each) for each in fastood.Detector.load(gated).predict([b"broken"], skip_bad=True)] == [
        ["path", "error"]
    ]


def test_advice_is_given_once_and_can_be_followed(run, cli, capsys):
    saved = json.loads((run / "detector.json").read_text())
    equal = {"domain_score": "msp", "domain": saved["upper"], "findings": [{"kind": "equal_gates"}]}
    (run / "detector.json").write_text(json.dumps(saved | equal))
    detector = fastood.Detector.load(run)
    detector.predict(MIXED[0]), detector.predict(MIXED[0])
    (line,) = capsys.readouterr().err.splitlines()
    assert cli(*line.partition("fastood ")[2].split()).status == 0
    assert fastood.Detector.load(run).thresholds.findings == ()


def test_calibrate_needs_only_the_run_and_gives_what_an_evaluation_would(gated, cli, tmp_path):
    expected = shutil.copytree(gated, tmp_path / "expected")
    cli("eval", expected, *GATES, "detector.accept=0.7")
    shutil.rmtree(gated / "features")
    recipe = gated / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace(".beton", "-gone.beton"))
    assert cli("calibrate", gated, "--accept", 0.7).status == 0
    assert fastood.Detector.load(gated).thresholds == fastood.Detector.load(expected).thresholds
    assert metrics_of(gated)["confusion"] == metrics_of(expected)["confusion"]


def test_calibrate_takes_new_images_and_remembers_them(gated, cli, tmp_path):
    known, unrelated = (
        save_all(tmp_path / "known", NOVEL[:19]),
        save_all(tmp_path / "unrelated", random_images(5, 8, top=30)),
    )
    assert cli("calibrate", gated, "--known", known, "--unrelated", unrelated).status == 0
    assert cli("calibrate", gated, "--accept", 0.5).status == 0
    detector = fastood.Detector.load(gated)
    assert [each["verdict"] for each in detector.predict(known)].count("known") == 10
    assert {each["verdict"] for each in detector.predict(unrelated)} == {"true_ood"}
    assert_confusion_is_of_the_thresholds(gated)


@pytest.mark.parametrize("arguments", [[], ["--accept", 95], ["--accept", "nan"], ["--known", "nowhere"]])
def test_a_bad_calibration_changes_nothing(run, cli, arguments):
    before = (run / "detector.json").read_bytes()
    assert cli("calibrate", run, *arguments).status == 2 and (run / "detector.json").read_bytes() == before


def test_a_run_of_format_1_is_calibrated_from_new_images(run, cli, tmp_path):
    old = shutil.copytree(ROOT / "tests/fixtures/v1/run", tmp_path / "old")
    upper = fastood.Detector.load(old).thresholds.upper
    assert "--known FOLDER" in cli("calibrate", old, "--accept", 0.5).err
    assert cli("calibrate", old, "--unrelated", save_all(tmp_path / "other", random_images(4))).status == 0
    assert fastood.Detector.load(old).thresholds.upper == upper
    assert cli("calibrate", old, "--known", save_all(tmp_path / "known", NOVEL), "--accept", 0.5).status == 0
    assert sum(each["verdict"] == "known" for each in fastood.Detector.load(old).predict(NOVEL)) == 10


def by_the_steps(image, steps):
    for ((kind, size),) in map(dict.items, steps):
        left, top = (round((have - want) / 2) for have, want in zip(image.size, size, strict=True))
        image = {
            "stretch": lambda image=image, size=size: image.resize(size, Image.BILINEAR),
            "fill": lambda image=image, size=size: ImageOps.fit(image, size, Image.BILINEAR),
            "centre": lambda image=image, box=(left, top, left + size[0], top + size[1]): image.crop(box),
        }[kind]()
    return np.asarray(image)


@pytest.mark.slow
@pytest.mark.parametrize(
    "gates",
    [GATES, ("detector.score=rmds_norm+cos", "detector.domain_score=early_knn"), (), ("detector.score=own",)],
)
def test_the_onnx_file_gives_the_detector_s_answers(run, cli, tmp_path, gates):
    fastood.register_score("own", needs="bank")(lambda given: SCORES["knn"](given) + SCORES["react"](given))
    assert cli("eval", run, *gates).status == 0
    outcome = cli("export", run, tmp_path / "out.onnx")
    assert outcome.status == 0, outcome.err
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    images = [Image.fromarray(each).resize((31, 17)) for each in MIXED[::2]]
    images += map(Image.fromarray, MIXED[1::2])  # Not blurred, so that some pass the domain gate.
    pixels = np.stack([by_the_steps(image, metadata["resize"]) for image in images])
    labels, verdicts, scores, _ = session.run(
        ["class", "verdict", "score", "domain_score"], {"images": pixels}
    )
    expected = fastood.Detector.load(run, "cpu").predict(images)
    assert [metadata["classes"][at] for at in labels] == [each["class"] for each in expected]
    assert [metadata["verdicts"][at] for at in verdicts] == [each["verdict"] for each in expected]
    np.testing.assert_allclose(scores, [each["score"] for each in expected], 1e-2, 1e-2)
    assert len(set(verdicts)) > 1 and str(ROOT).encode() not in (tmp_path / "out.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["odin", "by_numpy"])
def test_a_score_that_cannot_be_exported_is_named(run, cli, tmp_path, name):
    fastood.register_score("by_numpy")(lambda outputs: cdist(outputs.logits.cpu(), np.eye(4)).min(1))
    assert cli("eval", run, f"detector.domain_score={name}").status == 0
    outcome = cli("export", run, tmp_path / "out.onnx")
    assert outcome.status == 2 and f"The score {name} cannot be exported" in outcome.err
    assert not (tmp_path / "out.onnx").exists()
