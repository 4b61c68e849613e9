"""`fastood openood` on a generated download, against the protocol written out in the plainest way."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from scipy.special import logsumexp, softmax
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import auc, precision_recall_curve, roc_auc_score, roc_curve

import fastood
from fastood.converters.openood_lists import BENCHMARKS
from fastood.converters.writer import stored_bytes
from fastood.images.resizing import resized
from fastood.models.building import build_classifier
from fastood.models.single_pass import SinglePass
from fastood.studies.openood import command
from fastood.studies.openood.checkpoints import find_checkpoints
from fastood.studies.openood.protocol import choose_protocol
from tests.evaluation.test_import import network
from tests.openood_layout import read_list, write_download
from tests.recipe.test_shipped import RUNNABLE
from tests.scores.test_formulas import unit
from tests.support import random_images, write_images

CIFAR, IMAGENET = BENCHMARKS["cifar10"], BENCHMARKS["imagenet200"]
NEAR, FAR = ["cifar100", "tin"], ["mnist", "svhn", "texture", "places365"]
COUNTS = {"train": 210, "val": 20, "test": 30, "val_ood": 15, "other": 11}
TESTED = "val", "test", "val_ood", "near", "far"
SMALL = "model.name=small-cnn"


@pytest.fixture(autouse=True)
def quick(request, monkeypatch):
    monkeypatch.setattr("fastood.converters.workers.cpu_count", lambda: 1)
    if not request.node.get_closest_marker("pages"):
        monkeypatch.setattr(command, "write_study", lambda study, path: None)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    write_download(data := tmp_path_factory.mktemp("openood") / "data", CIFAR, COUNTS, 32)
    for seed in (0, 1):
        torch.manual_seed(seed)
        model = network(10).train()
        for _ in range(10):  # Until BatchNorm's statistics suit these images.
            model(read_list(data, CIFAR, "val_cifar10", 32)[0])
        (folder := data.parent / f"results/s{seed}").mkdir(parents=True)
        torch.save(model.state_dict(), folder / "best.ckpt")
    return data.parent


@pytest.fixture
def openood(cli, download, tmp_path):
    def call(*arguments, data=download / "data", checkpoints=download / "results/s0"):
        options = "--benchmark", "cifar10", "--output", tmp_path / "out"
        return cli("openood", data, checkpoints, *options, SMALL, *arguments)

    return call


class Oracle:
    def __init__(self, download, seed):
        self.data, self.model, self.seen = download / "data", network(10), {}
        self.model.load_state_dict(torch.load(download / f"results/s{seed}/best.ckpt"))
        self.w, self.b = (each.detach().double().numpy() for each in self.model.classifier.parameters())

    def features(self, name):
        if name not in self.seen:
            images, labels = read_list(self.data, CIFAR, name, 32)
            self.seen[name] = self.model.encoder(images).detach().double().numpy(), labels
        return self.seen[name]

    def logits(self, h):
        return h @ self.w.T + self.b

    def grid(self, score):
        """For each point, a function of the features."""
        (train, labels), val = self.features("train_cifar10"), self.features("val_cifar10")[0]

        def ash(h, percentile):
            kept = h.shape[1] - round(h.shape[1] * percentile / 100)
            top = np.argsort(np.argsort(-h)) < kept
            return logsumexp(self.logits(top * h.sum(1, keepdims=True) / kept), 1)

        def react(h, percentile):
            return logsumexp(self.logits(np.minimum(h, np.percentile(val, percentile))), 1)

        def knn(h, k):
            return -np.sort(np.square(unit(h)[:, None] - unit(train)).sum(2))[:, k - 1]

        def mds(h, _):
            means = np.array([train[labels == label].mean(0) for label in range(10)])
            shared = EmpiricalCovariance().fit(train - means[labels])
            return -np.min([shared.mahalanobis(h - mean) for mean in means], 0)

        function, points = {
            "msp": (lambda h, _: softmax(self.logits(h), 1).max(1), [None]),
            "ebo": (lambda h, _: logsumexp(self.logits(h), 1), [None]),
            "mds": (mds, [None]),
            "ash": (ash, [65, 70, 75, 80, 85, 90, 95]),
            "react": (react, [85, 90, 95, 99]),
            "knn": (knn, [50, 100, 200]),
        }[score]
        return [lambda name, point=point: function(self.features(name)[0], point) for point in points]

    def table(self, score, known=("test_cifar10",)):
        best = max(self.grid(score), key=lambda of: round(self.row(of("val_cifar10"), of("val_tin"))[1], 9))
        right = [self.logits(h).argmax(1) == labels for h, labels in map(self.features, known)]
        inside, rows = np.concatenate(list(map(best, known))), {}
        for group, names in (("nearood", NEAR), ("farood", FAR)):
            for name in names:
                rows[name] = [*self.row(inside, best(f"test_{name}")), np.concatenate(right).mean()]
            rows[group] = np.mean([rows[name] for name in names], 0)
        return 100 * np.array(list(rows.values()))

    def row(self, known, novel):
        scores, is_novel = np.r_[known, novel], np.r_[np.zeros(len(known)), np.ones(len(novel))]
        flagged, caught, _ = roc_curve(is_novel, -scores)
        curves = precision_recall_curve(1 - is_novel, scores), precision_recall_curve(is_novel, -scores)
        areas = [auc(recall, precision) for precision, recall, _ in curves]
        return [flagged[np.argmax(caught >= 0.95)], roc_auc_score(is_novel, -scores), *areas]


def read_table(path):
    """[rows, columns, the mean and perhaps the deviation]."""
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["", "FPR@95", "AUROC", "AUPR_IN", "AUPR_OUT", "ACC"]
    assert [row[0] for row in rows] == [*NEAR, "nearood", *FAR, "farood"]
    return np.array([[cell.split(" ± ") for cell in row[1:]] for row in rows], float)


def test_the_tables_are_the_protocol_s_and_each_image_is_forwarded_once(
    openood, download, tmp_path, images_read
):
    outcome = openood()
    assert outcome.status == 0, outcome.err
    assert sum(images_read) == 210 + 20 + 30 + 15 + 6 * 11
    assert len(list((tmp_path / "out/ood").iterdir())) == 15 and "90.64" in outcome.out
    oracle = Oracle(download, 0)
    for score in ("msp", "ebo", "mds", "ash", "react", "knn"):
        ours = read_table(tmp_path / f"out/ood/{score}.csv")[..., 0]
        np.testing.assert_allclose(ours, oracle.table(score), atol=0.006, err_msg=score)

    images_read.clear()
    outcome = openood("--full-spectrum", "--scores", "energy, knn")
    assert sum(images_read) == 11 and outcome.err.count("Wrote") == 1
    ours = read_table(tmp_path / "out/fsood/energy.csv")[..., 0]
    np.testing.assert_allclose(ours, oracle.table("ebo", ("test_cifar10", "test_cifar10c")), atol=0.006)


@pytest.mark.parametrize(("keys", "percentile"), [([], 90), (["eval.dice_percentile=25"], 25)])
def test_dice_is_not_searched(openood, tmp_path, keys, percentile):
    openood("--scores", "dice", *keys)
    tuned = json.loads((tmp_path / "out/s0/metrics.json").read_text())["tuned"]
    assert tuned["dice"]["settings"] == {"dice_percentile": percentile}


@pytest.mark.pages
@pytest.mark.slow
def test_several_checkpoints_give_the_mean_and_the_population_s_deviation(openood, download, tmp_path):
    assert openood("--scores", "msp", checkpoints=download / "results").status == 0
    tables = [Oracle(download, seed).table("msp") for seed in (0, 1)]
    expected = np.stack([np.mean(tables, 0), np.std(tables, 0)], -1)
    np.testing.assert_allclose(read_table(tmp_path / "out/ood/msp.csv"), expected, atol=0.006)
    assert not (tmp_path / "out/betons/train_cifar10.beton").exists()
    for name in ("ood.tex", "ood.html"):
        text = (tmp_path / "out" / name).read_text()
        assert "nearood" in text and all(f"{each:.2f}" in text for each in expected[2, 1])


def test_all_missing_sets_are_named_before_any_work_with_a_way_on(openood, download, tmp_path):
    data = shutil.copytree(download / "data", tmp_path / "data")
    shutil.rmtree(data / "images_classic/test_mnist")
    (data / "benchmark_imglist/cifar10/test_svhn.txt").unlink()
    outcome = openood("--scores", "msp", data=data)
    assert outcome.status == 2 and not (tmp_path / "out").exists()
    assert outcome.err.split()[-2:] == ["--without", "test_mnist,test_svhn"]
    outcome = openood("--scores", "msp", *outcome.err.split()[-2:], data=data)
    assert outcome.status == 0 and "this is not OpenOOD's protocol" in outcome.out
    assert "mnist" not in (tmp_path / "out/ood/msp.csv").read_text()


def test_a_changed_list_or_image_is_converted_again(cli, download, tmp_path):
    data = shutil.copytree(download / "data", tmp_path / "data")

    def written():
        outcome = cli("convert", "openood", data, tmp_path / "betons", "--benchmark", "cifar10")
        assert outcome.status == 0
        return outcome.err.count("Wrote")

    assert (written(), written()) == (len(CIFAR.lists), 0)
    shutil.copy(data / "images_classic/test_tin/1.png", data / "images_classic/test_tin/3.png")
    (data / "benchmark_imglist/cifar10/test_svhn.txt").write_text("test_svhn/1.png -1\n")
    assert written() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scores", "ebx"], "there is no score 'ebx'. Did you mean 'ebo'?"),
        (["--scores", "knn", "--without", "train_cifar10"], "knn is fitted on train_cifar10"),
        (["data.test=other.beton"], "data.test is the protocol's to set"),
        (["--benchmark", "cifar100"], "has 10 classes, but cifar100 has 100"),
        (["model.name=resnet18-cifar"], "do not fit the network"),
    ],
)
def test_a_bad_request_is_refused_before_the_conversion(openood, tmp_path, arguments, message):
    outcome = openood(*arguments)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_imagenet_s_inputs_are_torchvision_s(cli, tmp_path, monkeypatch):
    write_download(data := tmp_path / "data", IMAGENET, {"other": 3}, 200)
    model = build_classifier("resnet18", 200, (224, 224))
    torch.save(model.state_dict(), tmp_path / "best.ckpt")
    seen, original = [], SinglePass.__call__
    monkeypatch.setattr(
        SinglePass, "__call__", lambda *each: seen.append(each[1].cpu().clone()) or original(*each)
    )
    options = "--benchmark", "imagenet200", "--output", tmp_path / "out", "--scores", "msp", "--full-spectrum"
    assert cli("openood", data, tmp_path / "best.ckpt", *options).status == 0
    names = [each.name for each in IMAGENET.lists if each.role not in ("train", "outliers")]
    expected = [read_list(data, IMAGENET, name, 224 if name.endswith("_c") else 256)[0] for name in names]
    assert len(torch.cat(seen)) == 3 * len(names) + 1  # One validation image is the domain gate's sample.
    for image in torch.cat(expected):
        assert any(
            torch.allclose(image, ours, rtol=0, atol=1e-6 * torch.cuda.is_available())
            for ours in torch.cat(seen)
        )


@pytest.mark.slow
def test_the_shipped_recipes_train_and_their_runs_give_the_table(cli, download, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("convert", "openood", download / "data", "data/openood/cifar10", "--benchmark", "cifar10")
    for method in ("baseline", "mixoe", "oe", "logitnorm", "t2fnorm"):
        seeds = "0,1" if method in ("baseline", "mixoe") else "0"
        outcome = cli("sweep", f"openood/cifar10/{method}", "--seeds", seeds, SMALL, "optim.epochs=1")
        assert outcome.status == 0, outcome.err
    options = "--benchmark", "cifar10", "--betons", "data/openood/cifar10"
    for method, score, published in (("mixoe", "msp", "88.73"), ("t2fnorm", "t2fnorm", "92.79")):
        runs = tmp_path / "runs/openood/cifar10" / method
        outcome = cli("openood", download / "data", runs, *options, "--output", method, "--scores", score)
        assert published in outcome.out and "Wrote" not in outcome.err
        means = [json.loads(path.read_text())["means"][0] for path in runs.glob("*/metrics.json")]
        near = read_table(tmp_path / method / f"ood/{score}.csv")[2, 1, 0]
        assert near == pytest.approx(100 * np.mean([each["auroc"] for each in means]), abs=0.006)

    loader = fastood.Loader(fastood.Recipe.from_yaml("openood/cifar10/oe"), "cpu")
    batch, plain = next(iter(loader.epoch(0))), read_list(download / "data", CIFAR, "train_tin597", 32)[0]
    for outlier in batch.images[batch.views["outlier"]]:
        assert (plain - outlier).abs().flatten(1).amax(1).min() < 1e-5


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name.startswith("openood/")])
def test_a_shipped_recipe_names_only_files_that_the_converter_writes(name):
    data, benchmark = fastood.Recipe.from_yaml(name).data, BENCHMARKS[name.split("/")[1]]
    files = [data.train, data.val, data.test, data.outliers, *data.ood.values(), *data.val_ood.values()]
    assert {file.stem for file in files if file} <= {each.stem for each in benchmark.lists}
    assert (data.mean, data.std) == (benchmark.mean, benchmark.std)


def test_an_interrupted_second_call_leaves_the_run_finished(openood, tmp_path, monkeypatch):
    assert openood("--scores", "msp").status == 0
    before = {name: (tmp_path / "out/s0" / name).read_bytes() for name in ("metrics.json", "recipe.yaml")}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SinglePass, "__call__", interrupt)
    assert openood("--scores", "knn").status == 130
    assert {name: (tmp_path / "out/s0" / name).read_bytes() for name in before} == before


def test_the_tables_of_other_checkpoints_are_set_aside(openood, download, tmp_path):
    def tables(folder):
        return sorted(file.stem for file in (tmp_path / "out" / folder).glob("*.csv"))

    assert openood("--scores", "msp").status == openood("--scores", "ebo").status == 0
    assert tables("ood") == ["ebo", "msp"]
    assert "leave out the earlier runs" in openood("--scores", "mls", checkpoints=download / "results/s1").err
    assert (tables("ood"), tables("earlier-1/ood")) == (["mls"], ["ebo", "msp"])


def test_the_room_that_is_asked_for_covers_pages_and_features(openood, tmp_path, monkeypatch):
    path = write_images(tmp_path / "large.beton", random_images(40, 0, 224, 224))
    assert stored_bytes(40, 3 * 224**2) == pytest.approx(path.stat().st_size, 0.01)
    images = sum(COUNTS.get(each.role, COUNTS["other"]) for each in CIFAR.lists if each.role in TESTED)
    for spare, status in ((-1, 2), (0, 0)):
        room = stored_bytes(images, 3 * 32**2) + 4 * 64 * images + spare
        monkeypatch.setattr(shutil, "disk_usage", lambda _, room=room: SimpleNamespace(free=room))
        assert openood("--scores", "msp").status == status


@pytest.mark.parametrize(
    ("weights", "network"),
    [
        (torchvision.models.Swin_T_Weights.IMAGENET1K_V1, "torchvision:swin_t"),
        (torchvision.models.ResNet50_Weights.IMAGENET1K_V2, None),
        (torchvision.models.RegNet_Y_16GF_Weights.IMAGENET1K_SWAG_E2E_V1, "torchvision:regnet_y_16gf"),
    ],
)
def test_torchvision_s_weights_get_their_own_transforms_on_imagenet(tmp_path, weights, network):
    torch.save({"weight": torch.ones(1)}, file := tmp_path / weights.url.rpartition("/")[2])
    (found,) = find_checkpoints(str(file), BENCHMARKS["imagenet"], False)
    benchmark = BENCHMARKS["imagenet"].prepared_by(*found.transform)
    image = Image.fromarray(random_images(1, 0, 300, 411)[0])
    ours = resized(image, next(each for each in benchmark.lists if each.role == "test").preparation.steps)
    assert weights.transforms()(image).equal(weights.transforms(resize_size=benchmark.crop)(ours))
    assert found.keys.get("model", {}).get("name") == network


def test_imagenet_1k_has_settings_of_its_own(tmp_path):
    torch.save({"tau": torch.tensor(0.1), "new_fc.weight": torch.ones(1)}, file := tmp_path / "best.ckpt")
    for name, tau, images in (("imagenet200", 0.1, "first"), ("imagenet", 1, "random")):
        (found,) = find_checkpoints(str(file), BENCHMARKS[name], False)
        protocol = choose_protocol(BENCHMARKS[name], None, "t2fnorm", [], False)
        recipe = protocol.recipe(tmp_path, found.keys | {"output": "x"}, [])
        assert (recipe.method.tau, recipe.eval.t2fnorm_tau, recipe.eval.nnguide_images) == (0.1, tau, images)
    assert find_checkpoints("resnet50.tv2_in1k", BENCHMARKS["imagenet"], False)[0].transform == (
        232,
        224,
        "bilinear",
    )
    assert find_checkpoints("resnet50.tv_in1k", BENCHMARKS["imagenet"], False)[0].transform is None
