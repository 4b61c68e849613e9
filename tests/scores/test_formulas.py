"""Every score against a slow, obvious formula, and the statistics behind the fitted ones."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from scipy.special import logsumexp, softmax
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from fastood.scores import neighbours, registry, statistics
from fastood.scores.keys import eval_settings
from fastood.scores.outputs import Outputs
from fastood.scores.registry import needs_statistics, score_names
from fastood.scores.scorer import KnownImages, Scorer, compute_scores
from fastood.scores.statistics import Statistics
from fastood.system.errors import InputError
from fastood.system.tensor_files import read_tensors, write_tensors

CPU = torch.device("cpu")
CLASSES, WIDTH = 4, 40
# Those with a fit of their own are in test_fitted.py and test_kernel_head.py.
SCORES = {name: each for name, each in registry.SCORES.items() if not (each.fit or "kernel" in each.needs)}
SCORE_NAMES = [name for name in score_names() if name.partition("+")[0] in SCORES]
norm = np.linalg.norm


class Case:
    """Each class lights four features of its own, which the head reads. Novel images light four others."""

    def __init__(self, count=400):
        self.random = np.random.default_rng(0)
        self.centres = 4 * np.eye(WIDTH // 4).repeat(4, axis=1)[:CLASSES]
        self.weight = self.centres / 8 + self.random.normal(0, 0.02, (CLASSES, WIDTH))
        self.weight -= self.weight.mean(1, keepdims=True) * 1.5
        self.bias = self.random.normal(0, 0.1, CLASSES)
        self.labels = self.random.permutation(count) % CLASSES
        self.train = self.draw(self.centres[self.labels])
        self.known = self.draw(self.centres[np.arange(20) % CLASSES])
        self.novel = self.draw(np.full((20, 1), 4) * (np.arange(WIDTH) >= WIDTH - 4))
        self.test = np.concatenate([self.known, self.novel])

    def draw(self, centres):
        return np.abs(centres + self.random.normal(0, 0.3, centres.shape)).astype(np.float32).astype(float)

    def gather(self, chunk=10_000, seed=0):
        chunks = iter(torch.tensor(self.train).float().split(chunk))
        return Statistics.gather(chunks, torch.tensor(self.labels), len(self.weight), seed, CPU)

    def outputs(self, **settings):
        features, weight, bias = (torch.tensor(each) for each in (self.test, self.weight, self.bias))
        logits = features @ weight.T + bias
        return Outputs(features, logits, weight, bias, eval_settings(settings), 1.1 * logits, self.gather())


def unit(features):
    return features / np.maximum(norm(features, axis=-1, keepdims=True), 1e-12)


def slow_gaussians(h, train, labels):
    means = {label: train[labels == label].mean(0) for label in set(labels)}
    within = np.cov(np.array([row - means[c] for row, c in zip(train, labels, strict=True)]).T, bias=True)
    nearest = min((h - mean) @ np.linalg.solve(within, h - mean) for mean in means.values())
    centred = h - train.mean(0)
    return -nearest, centred @ np.linalg.solve(np.cov(train.T, bias=True), centred) - nearest


def slow_vim(h, case, dim):
    origin = -np.linalg.pinv(case.weight) @ case.bias
    principal = np.linalg.svd(case.train - origin, full_matrices=False)[2][:dim]

    def residual(rows):
        return norm(rows - origin - (rows - origin) @ principal.T @ principal, axis=-1)

    alpha = (case.train @ case.weight.T + case.bias).max(1).mean() / residual(case.train).mean()
    return logsumexp(case.weight @ h + case.bias) - alpha * residual(h)


def slow_neco(h, train, dim):
    scaler = StandardScaler().fit(train)
    point = scaler.transform([h])
    return norm(PCA(dim, svd_solver="full").fit(scaler.transform(train)).transform(point)) / norm(point)


def slow_scores(h, case, settings):
    """Of one image."""
    w, train = case.weight, case.train
    z = w @ h + case.bias
    p, y, centred = softmax(z), z.argmax(), h - train.mean(0)

    def energy(features):
        return logsumexp(w @ features + case.bias)

    def above(percentile):
        return h >= sorted(h)[round(len(h) * percentile / 100)]

    kept, gamma = above(settings.ash_percentile), settings.gen_gamma
    shaped = {"p": h, "b": h.sum() / kept.sum(), "s": h * np.exp(h.sum() / h[kept].sum())}
    shares = w * train.mean(0)
    boundaries = [abs(z[y] - z[c]) / norm(w[y] - w[c]) for c in range(len(w)) if c != y]
    scores = {
        "msp": p.max(),
        "msp_t": softmax(z / settings.temperature).max(),
        "odin": softmax(1.1 * z / settings.temperature).max(),
        "t2fnorm": softmax(w @ h / settings.t2fnorm_tau + case.bias).max(),
        "energy": np.log(np.exp(z).sum()),
        "cos": h @ w[y] / norm(h) / norm(w[y]),
        "mcm": softmax(unit(w) @ unit(h) / settings.mcm_temperature).max(),
        "dice": logsumexp(w * (shares > np.percentile(shares, settings.dice_percentile)) @ h + case.bias),
        "neco": slow_neco(h, train, settings.neco_dim or len(h) // 2)
        * (z[y] if settings.neco_max_logit else 1),
        "l2_margin": z[y] / norm(w[y]),
        "max_logit": z[y],
        "entropy": sum(q * np.log(q) for q in p),
        "gen": -sum(q**gamma * (1 - q) ** gamma for q in sorted(p)[-settings.gen_top :]),
        "react": energy(np.minimum(h, np.percentile(train, settings.react_percentile))),
        "ash": energy(kept * shaped[settings.ash_variant]),
        "scale": energy(h * np.exp(h.sum() / h[above(settings.scale_percentile)].sum())),
        "knn": -sorted(norm(unit(train) - unit(h), axis=1))[settings.knn_k - 1],
        "vim": slow_vim(h, case, settings.vim_dim or len(h) // 2),
        "fdbd": np.mean(boundaries) / norm(centred if settings.fdbd_divisor == "distance" else h),
        "nci": w[y] @ centred / norm(centred) + settings.nci_alpha * norm(h, 1),
    }
    scores["mahalanobis"], scores["rmds"] = slow_gaussians(h, train, case.labels)
    scores["mahalanobis_norm"], scores["rmds_norm"] = slow_gaussians(unit(h), unit(train), case.labels)
    return scores


TUNED = {
    **{
        "temperature": 10,
        "gen_gamma": 0.5,
        "gen_top": 2,
        "knn_k": 3,
        "t2fnorm_tau": 3,
        "vim_dim": 7,
        "nci_alpha": 0.1,
        "fdbd_divisor": "length",
        "mahalanobis_inverse": "pseudo",
    },
    **{"react_percentile": 72.5, "ash_percentile": 65, "ash_variant": "b", "scale_percentile": 50},
}


@pytest.mark.parametrize("shift", [0, -0.25], ids=["rectified", "signed"])
@pytest.mark.parametrize("settings", [{}, TUNED, {"ash_variant": "p", "react_percentile": 100, "knn_k": 1}])
def test_each_score_equals_its_formula(settings, shift):
    case = Case()
    case.train, case.test = case.train + shift, case.test + shift
    outputs = case.outputs(**settings)
    expected = [slow_scores(h, case, outputs.settings) for h in case.test]
    for name, values in compute_scores(SCORES, outputs).items():
        assert values.dtype == torch.float64
        np.testing.assert_allclose(
            values, [row[name] for row in expected], 2e-6, 1e-5 * ("rmds" in name), name
        )


@pytest.mark.parametrize("name", SCORE_NAMES)
def test_each_score_wins_on_a_separable_case(name):
    case = Case()
    values = compute_scores([name], case.outputs(neco_dim=CLASSES))[name]
    assert roc_auc_score(np.arange(len(values)) < len(case.known), values) == 1


def test_plus_cos_is_the_plain_sum():
    scores = compute_scores(SCORE_NAMES, Case().outputs())
    for name in SCORES.keys() - {"cos"}:
        assert torch.equal(scores[f"{name}+cos"], scores[name] + scores["cos"])


@pytest.mark.parametrize("name", SCORE_NAMES)
def test_exactly_the_scores_that_read_statistics_ask_for_them(name):
    outputs = replace(Case().outputs(), statistics=None)
    if needs_statistics([name]):
        with pytest.raises(InputError, match="needs="):
            compute_scores([name], outputs)
    else:
        compute_scores([name], outputs)


def test_a_score_depends_neither_on_its_batch_nor_on_other_scores(monkeypatch):
    outputs = Case().outputs()
    together = compute_scores(SCORES, outputs)
    monkeypatch.setattr(neighbours, "SEARCH_BLOCK", {"cpu": 1000})
    rows = {key: getattr(outputs, key)[17:22] for key in ("features", "logits", "perturbed")}
    for name, score in SCORES.items():
        torch.testing.assert_close(score(replace(outputs, **rows)), together[name][17:22])


def test_the_callers_autocast_changes_nothing():
    outputs, other = Case().outputs(), Case().outputs()
    with torch.autocast("cpu", torch.bfloat16):
        scores = compute_scores(SCORES, other)
    torch.testing.assert_close(scores, compute_scores(SCORES, outputs))


def through_scorer(names, head, activations, fitted=None):
    return (
        Scorer(names, head, eval_settings({}), CPU).fit(KnownImages(None, None, 0, fitted)).score(activations)
    )


def test_a_high_temperature_does_not_tie():
    logits = torch.zeros(1000, 10)
    logits[:, 0] = 5 + 1e-5 * torch.arange(1000)
    head = torch.nn.Linear(10, 10, bias=False)
    head.weight.data = torch.eye(10)
    for values in through_scorer(
        ["msp_t", "odin"], head, {"features": logits, "perturbed_features": logits}
    ).values():
        assert (np.diff(values) > 0).all()


def test_gen_is_exact_for_confident_predictions():
    gaps = torch.linspace(30, 200, 50, dtype=torch.float64)
    outputs = replace(Case().outputs(), logits=torch.stack([gaps, 0 * gaps], 1))
    torch.testing.assert_close(SCORES["gen"](outputs), -2 * (-0.1 * gaps).exp(), rtol=1e-9, atol=0)


def test_a_head_without_bias():
    case = Case()
    case.bias = np.zeros(CLASSES)
    outputs, head = case.outputs(), torch.nn.Linear(WIDTH, CLASSES, bias=False)
    head.weight.data = outputs.head_weight
    activations = {"features": outputs.features.float(), "perturbed_features": 1.1 * outputs.features.float()}
    expected = slow_scores(case.test[0], case, eval_settings({}))
    for name, values in through_scorer(SCORES, head, activations, outputs.statistics).items():
        assert values[0] == pytest.approx(expected[name], rel=1e-5), name


def first(count):
    return lambda case: {"train": case.train[:count], "labels": np.arange(count) % CLASSES}


HARD_CASES = {
    "dead features": lambda case: {"train": case.train * (np.arange(WIDTH) < 9)},
    "repeated features": lambda case: {"train": case.train[:, :2].repeat(WIDTH // 2, axis=1)},
    "fewer images than features": first(12),
    "one image a class": first(CLASSES),
    "one image": first(1),
    "all zero": lambda case: {"train": 0 * case.train},
    "all zero without bias": lambda case: {"train": 0 * case.train, "bias": 0 * case.bias},
    "all the same": lambda case: {"train": 0 * case.train + 0.1},
    "all negative": lambda case: {"train": -case.train, "test": -case.test},
    "zero mean": lambda case: {"test": case.test - case.test.mean(1, keepdims=True)},
    "huge": lambda case: {"train": 1e15 * case.train, "test": 1e15 * case.test},
    "minute": lambda case: {"train": 1e-20 * case.train},
    "zero head": lambda case: {"weight": 0 * case.weight},
    "one class": lambda case: {"weight": case.weight[:1], "bias": case.bias[:1], "labels": 0 * case.labels},
    "one feature": lambda case: {key: getattr(case, key)[:, :1] for key in ("train", "test", "weight")},
}


@pytest.mark.parametrize("change", HARD_CASES.values(), ids=HARD_CASES)
def test_scores_stay_finite(change):
    case = Case()
    vars(case).update(change(case))
    case.test = np.vstack([case.test, 0 * case.test[0], case.train[0], case.train.mean(0)])
    for settings in ({}, {"ash_percentile": 99.99, "scale_percentile": 99.99, "ash_variant": "b"}):
        for name, values in compute_scores(SCORES, case.outputs(**settings)).items():
            assert values.shape == (len(case.test),) and values.isfinite().all(), name


def test_sharpening_does_not_overflow():
    outputs = Case().outputs(ash_percentile=99.99, scale_percentile=99.99)
    ones = torch.ones(CLASSES, 2048, dtype=torch.float64)
    scores = compute_scores(["ash", "scale"], replace(outputs, features=ones, head_weight=ones))
    assert all(values.isfinite().all() for values in scores.values())


@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis_norm", "rmds", "rmds_norm", "vim"])
def test_fewer_images_than_features_still_separate(name):
    case = Case(count=16)
    values = SCORES[name](case.outputs())
    assert values[:20].min() > values[20:].max() and values.abs().max() < 1e4


def test_a_dead_feature_that_fires_counts_in_mahalanobis_and_cancels_in_rmds():
    case = Case()
    case.train[:, -1] = 0
    case.test = case.known[[0, 0]]
    case.test[:, -1] = 0, 0.5
    scores = compute_scores(["mahalanobis", "rmds"], case.outputs())
    assert scores["mahalanobis"][1] < 100 * scores["mahalanobis"][0]
    assert scores["rmds"][1].item() == pytest.approx(scores["rmds"][0].item(), abs=1e-4)


def test_a_pseudo_inverse_is_scikit_learn_s():
    case = Case(count=24)  # Fewer images than features, so the covariance is singular.
    means = np.array([case.train[case.labels == label].mean(0) for label in range(CLASSES)])
    fitted = EmpiricalCovariance().fit(case.train - means[case.labels])
    expected = -np.min([fitted.mahalanobis(case.test - mean) for mean in means], 0)
    np.testing.assert_allclose(
        SCORES["mahalanobis"](case.outputs(mahalanobis_inverse="pseudo")), expected, 1e-5
    )


@pytest.mark.parametrize("k", [1, 50, 400])
def test_a_whole_bank_in_pieces_gives_the_scores_of_all_training_images(k, monkeypatch):
    case = Case()
    expected = compute_scores(["knn", "vim"], case.outputs(knn_k=k))
    monkeypatch.setattr(statistics, "BANK_CAP", 10)
    outputs = case.outputs(knn_k=k)
    pieces = torch.tensor(case.train).float().split(37)
    outputs.statistics = outputs.statistics.with_whole_bank(dict(enumerate(pieces)))
    torch.testing.assert_close(compute_scores(["knn", "vim"], outputs), expected)


def test_a_class_without_images_has_no_centre():
    case = Case()
    case.labels, case.test = case.labels % 3, np.zeros((1, WIDTH))
    expected, _ = slow_gaussians(case.test[0], case.train, case.labels)
    assert SCORES["mahalanobis"](case.outputs()).item() == pytest.approx(expected)


def test_vim_keeps_its_direction_when_the_logits_are_negative():
    case = Case()
    case.bias -= 20
    outputs = case.outputs()
    assert (SCORES["vim"](outputs) < SCORES["energy"](outputs)).all()


@pytest.mark.parametrize("k", [1, 50])
def test_knn_with_a_small_bank_that_holds_a_zero_row(k):
    case = Case(count=3)
    case.train[0] = 0
    sorted_distances = np.sort(norm(unit(case.test)[:, None] - unit(case.train), axis=2))
    np.testing.assert_allclose(
        SCORES["knn"](case.outputs(knn_k=k)), -sorted_distances[:, min(k, 3) - 1], 1e-6
    )


@pytest.mark.parametrize("spread", [1e-4, 1e-3, 1e-2, 1e-1, 1])
@pytest.mark.parametrize("k", [1, 5, 50])
def test_knn_finds_the_right_neighbour_among_features_that_almost_coincide(k, spread, monkeypatch):
    monkeypatch.setattr(statistics, "BLOCK", 32)
    case = Case()
    for name, labels in (("train", case.labels), ("test", np.arange(40) % CLASSES)):
        features = case.centres[labels] + case.random.normal(0, spread, (len(labels), WIDTH))
        setattr(case, name, features.astype(np.float32).astype(float))
    case.test[0] = case.novel[0]
    distances = np.sort(norm(unit(case.test)[:, None] - unit(case.train), axis=2))
    np.testing.assert_allclose(SCORES["knn"](case.outputs(knn_k=k)), -distances[:, k - 1], 3e-5)


def test_overflowed_features_show_in_the_scores_and_raise_nothing():
    case = Case()
    case.train[0, 0] = np.inf
    scores = compute_scores(SCORES, case.outputs())
    assert not scores["mahalanobis"].isfinite().any() and not scores["vim"].isfinite().any()


def test_fitted_state_follows_the_settings_and_the_head():
    case = Case()
    outputs = case.outputs()
    saved = {name: each.clone() for name, each in outputs.statistics.tensors.items()}
    compute_scores(SCORES, outputs)
    for changes in ({"settings": eval_settings(TUNED)}, {"head_bias": outputs.head_bias + 1}, {}):
        used, fresh = replace(outputs, **changes), replace(outputs, statistics=case.gather(), **changes)
        torch.testing.assert_close(compute_scores(SCORES, used), compute_scores(SCORES, fresh))
    torch.testing.assert_close(outputs.statistics.tensors, saved, rtol=0, atol=0)


def test_state_is_fitted_once():
    fitted, calls = Case().gather(), []

    def fit(_, setting, head):
        calls.append(setting)

    for setting in (1, 2, 1, 2):
        fitted.cached(fit, setting, torch.ones(3))
    assert calls == [1, 2]


@pytest.mark.parametrize("cap", [64, 400])
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("chunk", [1, 37])
def test_chunks_give_the_same_statistics(chunk, by_class, cap, monkeypatch):
    monkeypatch.setattr(statistics, "BANK_CAP", cap)
    case = Case()
    case.labels = np.sort(case.labels) if by_class else case.labels
    at_once = case.gather().tensors
    monkeypatch.setattr(statistics, "BLOCK", 16)
    torch.testing.assert_close(case.gather(chunk).tensors, at_once, rtol=0, atol=1e-12)


def test_a_large_mean_does_not_spoil_the_covariance():
    case = Case()
    case.train = (case.train + 1e6).astype(np.float32).astype(float)
    np.testing.assert_allclose(case.gather(37).moments().total, np.cov(case.train.T, bias=True), atol=1e-8)


def test_the_bank_is_a_seeded_sample_and_the_moments_are_of_all(monkeypatch):
    case = Case()
    whole = case.gather().tensors
    assert np.array_equal(whole["bank"], case.train)
    monkeypatch.setattr(statistics, "BANK_CAP", 64)
    one, other = case.gather(seed=0).tensors, case.gather(seed=1).tensors
    rows = set(map(tuple, one["bank"].tolist()))
    assert len(rows) == 64 and rows < set(map(tuple, case.train.tolist()))
    assert not torch.equal(one["bank"], other["bank"])
    assert all(torch.equal(one[name], whole[name]) for name in whole.keys() - {"bank"})


def test_statistics_survive_a_file(tmp_path):
    outputs = Case().outputs()
    write_tensors(tmp_path / "statistics.safetensors", outputs.statistics.tensors, {})
    tensors, _ = read_tensors(tmp_path / "statistics.safetensors")
    # Released run folders hold these names.
    assert tensors.keys() == {"counts", "means", "covariance", "unit_means", "unit_covariance", "bank"}
    again = compute_scores(SCORES, replace(outputs, statistics=Statistics(tensors, CPU)))
    torch.testing.assert_close(again, compute_scores(SCORES, outputs), rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    "settings", [{"react_percentile": 0.9}, {"ash_percentile": 100}, {"knn_k": 0}, {"ash_variant": "x"}]
)
def test_settings_have_bounds(settings):
    with pytest.raises(ValidationError):
        eval_settings(settings)


def test_vim_refuses_a_principal_space_of_all_features():
    with pytest.raises(InputError, match=r"eval\.vim_dim is 40"):
        SCORES["vim"](Case().outputs(vim_dim=WIDTH))


@pytest.mark.slow
def test_methods_and_scores_are_known_without_importing_torch():
    code = "import sys, fastood.recipe; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
