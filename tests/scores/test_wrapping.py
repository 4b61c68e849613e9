"""A user's score may call a built-in one, since both are given the same."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fastood
from fastood.evaluation.scores import SCORES
from fastood.scores.keys import eval_settings
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from tests.scores.test_formulas import CLASSES, CPU, WIDTH, Case

BUILT_IN = list(SCORES)


def activations(features):
    features = torch.tensor(features).float()
    moved = dict.fromkeys(["perturbed_features", "nudged_features"], 1.1 * features)
    return {
        "features": features,
        "early_features": features[:, :9],
        "image_statistics": features[:, 9:],
    } | moved


def scorer_of(names, case):
    head = torch.nn.Linear(WIDTH, CLASSES)
    head.load_state_dict({"weight": torch.tensor(case.weight), "bias": torch.tensor(case.bias)})
    return Scorer(names, head, eval_settings({}), CPU)


def fitted(names, case):
    images = LabelledFeatures(
        len(case.labels), lambda: [(activations(case.train), torch.tensor(case.labels))]
    )
    return scorer_of(names, case).fit(KnownImages(images, images, 0))


def scores(*names):
    return fitted(names, case := Case()).score(activations(case.test))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_score_that_wraps_a_built_in_one_gets_its_values(name):
    inner = SCORES[name]

    @fastood.register_score("own", needs=inner.needs, fit=inner.fit, fit_on=inner.fit_on)
    def own(outputs):
        return inner(outputs).mul_(2)  # In place, which must not reach the other.

    expected = scores(name)[name]
    for names in (["own"], ["own", name], [name, "own"]):
        found = scores(*names)
        assert np.array_equal(found["own"], 2 * expected)
        assert np.array_equal(found.get(name, expected), expected)


@pytest.mark.parametrize("name", ["knn", "mahalanobis", "react"])
def test_a_wrapped_score_sees_the_features_that_it_is_handed(name):
    @fastood.register_score("in_place", needs="bank")
    def in_place(outputs):
        outputs.features.clamp_(max=1)
        return SCORES[name](outputs)

    @fastood.register_score("replaced", needs="bank")
    def replaced(outputs):
        return SCORES[name](replace(outputs, features=outputs.features.clamp(max=1)))

    case = Case()
    expected = fitted([name], case).score(activations(case.test.clip(max=1)))[name]
    for names in ([name, "in_place", "replaced"], ["in_place", "replaced", name]):
        found = scores(*names)
        assert np.array_equal(found["in_place"], expected) and np.array_equal(found["replaced"], expected)
        assert np.array_equal(found[name], scores(name)[name])


@pytest.mark.parametrize(("name", "remedy"), [("knn", 'needs="bank"'), ("temp_scaling", "needs that fit")])
def test_a_wrapper_that_declares_too_little_is_told_so_even_beside_what_it_wraps(name, remedy):
    fastood.register_score("own")(lambda outputs: SCORES[name](outputs))
    with pytest.raises(fastood.InputError, match=f"The score own: .*{remedy}"):
        scores(name, "own")


def test_a_saved_scorer_gives_the_same_scores(tmp_path):
    case = Case()
    files = SimpleNamespace(
        folder=tmp_path, features=tmp_path, statistics_file=tmp_path / "a", fitted_file=tmp_path / "b"
    )
    images = LabelledFeatures(
        len(case.labels), lambda: [(activations(case.train), torch.tensor(case.labels))]
    )
    scorer = (
        scorer_of(BUILT_IN, case).clone(BUILT_IN, {"knn": {"knn_k": 3}}).fit(KnownImages(images, images, 0))
    )
    loaded = scorer_of(BUILT_IN, case).load(files, scorer.save(files))
    expected, found = (each.score(activations(case.test)) for each in (scorer, loaded))
    for name in BUILT_IN:  # A saved matrix may have another layout, and so round otherwise.
        np.testing.assert_allclose(found[name], expected[name], 1e-12, err_msg=name)
    assert not np.array_equal(found["knn"], scores("knn")["knn"])
    files.fitted_file.unlink()
    with pytest.raises(fastood.InputError, match="nothing fitted for temp_scaling"):
        scorer_of(BUILT_IN, case).load(files, {})
