"""The published figures, and our way of summarising, against the papers' own summaries."""

from typing import get_args

import pytest

from fastood.analysis.paper_studies import STUDIES, departure_warning, study_with
from fastood.analysis.published import leaderboard
from fastood.cli.studies import StudyName
from fastood.recipe import Recipe
from fastood.reporting.summary import angle_cells
from fastood.reporting.table import population_text
from fastood.runs.metrics import Angles

# The Average rows of the intra-class paper's appendix, which its Tables 3 and 4 repeat.
AVERAGES = {
    ("cifar10", "msp"): ((82.34, 5.38), (88.37, 4.19), (88.45, 3.70)),
    ("cifar10", "odin"): ((89.69, 1.70), (77.23, 16.00), (92.14, 3.08)),
    ("cifar10", "energy"): ((87.96, 3.55), (78.33, 16.42), (90.29, 3.19)),
    ("cifar10", "msp+cos"): ((88.76, 1.57), (88.95, 4.45), (91.50, 1.97)),
    ("cifar10", "energy+cos"): (None, None, (91.95, 1.68)),
    ("cifar100", "msp"): ((66.45, 16.80), (77.33, 5.03), (72.41, 2.03)),
    ("cifar100", "odin"): ((73.07, 9.03), (76.26, 12.75), (79.79, 6.51)),
    ("cifar100", "energy"): ((67.21, 17.06), (72.09, 9.61), (74.79, 4.81)),
    ("cifar100", "msp+cos"): ((69.55, 13.36), (78.28, 5.04), (74.73, 2.02)),
    ("cifar100", "energy+cos"): (None, None, (76.30, 4.28)),
    ("svhn", "msp"): ((92.35, 0.74), (88.80, 6.24), (90.03, 3.60)),
    ("svhn", "odin"): ((83.59, 16.71), (86.81, 8.03), (85.48, 12.25)),
    ("svhn", "energy"): ((91.40, 1.40), (88.40, 5.42), (88.08, 3.50)),
    ("svhn", "msp+cos"): ((93.91, 0.63), (91.76, 4.77), (93.91, 2.30)),
    ("svhn", "energy+cos"): (None, None, (92.73, 3.00)),
    ("tinyimagenet", "msp"): ((55.10, 11.04), (52.72, 8.32), (58.08, 11.99)),
    ("tinyimagenet", "odin"): ((64.20, 13.35), (55.27, 4.06), (68.05, 14.54)),
    ("tinyimagenet", "energy"): ((55.29, 9.71), (53.28, 4.38), (63.55, 13.50)),
    ("tinyimagenet", "msp+cos"): ((55.50, 10.99), (51.25, 8.35), (58.34, 12.06)),
    ("tinyimagenet", "energy+cos"): (None, None, (60.99, 12.50)),
}


def angles(*values):
    return Angles(**dict(zip(("mean_in", "std_in", "mean_out", "std_out"), values, strict=True)))


@pytest.mark.parametrize(("known", "score"), AVERAGES)
def test_the_recipes_sets_give_the_papers_averages(known, score):
    sets = [name for name in Recipe.from_yaml(f"{known}/erm").data.ood if name not in STUDIES[known].apart]
    assert len(sets) == 7
    for method, average in zip(STUDIES[known].methods, AVERAGES[known, score], strict=True):
        figures = STUDIES[known].figures.get(("auroc", method, score))
        if average is None:
            assert not figures
        else:
            cell = population_text([figures[name].mean / 100 for name in sets])
            assert list(map(float, cell.split(" ± "))) == pytest.approx(average, abs=0.031)


@pytest.mark.parametrize(
    ("known", "line", "average"),
    [
        ("cifar10", ("aupr_out", "erm", "msp"), 78.03),
        ("cifar10", ("fpr95", "intra_mixup", "odin"), 25.87),
        ("svhn", ("auroc", "intra_mixup", "odin+cos"), 93.31),
        ("tinyimagenet", ("fpr95", "inter_mixup", "msp+cos"), 82.71),
    ],
)
def test_the_other_metrics_give_the_papers_averages(known, line, average):
    study = STUDIES[known]
    means = [each.mean for name, each in study.figures[line].items() if name not in study.apart]
    assert sum(means) / 7 == pytest.approx(average, abs=0.011)


@pytest.mark.parametrize(
    ("known", "novel", "separability"),
    [
        ((1.2901, 0.0779), (1.4262, 0.0587), 1.9469),
        ((1.1942, 0.1017), (1.2991, 0.0553), 0.8211),
        ((0.9748, 0.1067), (1.2626, 0.0952), 4.0507),
        ((1.0931, 0.1623), (1.1344, 0.1008), 0.0467),
    ],
)
def test_separability_is_that_of_the_papers_table_1(known, novel, separability):
    assert angle_cells(angles(*known, *novel))[2] == f"{separability:.3f}"


def test_angles_that_do_not_vary_have_no_separability():
    assert angle_cells(angles(1, 0, 1.5, 0)) == ["1.000 ± 0.000", "1.500 ± 0.000", "-"]


def test_the_ships_levels_pool_to_the_papers_all():
    """AUROC against a pool is the mean weighted by images, which shows that L1 is the larger level."""
    lines = [figures for (metric, _, _), figures in STUDIES["ships"].figures.items() if metric == "auroc"]
    assert len(lines) == 6
    for line in lines:
        pooled = (7207 * line["L1"].mean + 1171 * line["L2"].mean) / 8378
        assert pooled == pytest.approx(line["All"].mean, abs=0.011)


def test_the_leaderboard_has_a_trained_network_only_with_its_own_score():
    assert leaderboard("cifar10", "erm", "knn") == (90.64, 92.96, 95.06)
    assert leaderboard("imagenet", "t2fnorm", "t2fnorm") == (73.08, 91.92, 76.76)
    assert leaderboard("cifar10", "oe", "knn") is None and leaderboard("imagenet", "oe", "msp") is None


def test_the_command_offers_every_study():
    assert set(get_args(StudyName)) == set(STUDIES)


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_a_studys_recipes_are_recognised_and_are_its_setting(study, tmp_path):
    recipes = [
        Recipe.from_yaml(name, [f"data.root={tmp_path}", f"seed={seed}"])
        for seed, name in enumerate((study.recipes * 2)[: study.seeds])
    ]
    assert {study_with(Recipe.from_yaml(name)) for name in study.recipes} == {study}
    assert [study.split_of(Recipe.from_yaml(f"{each}/{study.methods['erm']}")) for each in study.folders] == [
        *study.folders
    ]
    assert all(map(study.has, recipes)) and departure_warning(study, recipes) is None
    assert f"the number of seeds is 1, not {study.seeds}" in departure_warning(study, recipes[:1])
    more = [recipes[0].model_copy(update={"seed": seed}) for seed in range(study.seeds + 1)]
    assert "seeds" not in (departure_warning(study, more) or "")


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("cifar100-holdout/erm", []),
        ("fashion-mnist/erm", []),
        ("cifar10/erm", ["data.ood.mnist=mnist/test.beton"]),
        ("cifar10/erm", ["data.ood.svhn=other/svhn.beton"]),
        ("cifar10/erm", ["data.test=cifar10/other.beton"]),
        ("aircraft/split1/oe", ["data.holdout.variant=[A320]"]),
    ],
)
def test_other_test_data_is_of_no_study(name, overrides):
    assert study_with(Recipe.from_yaml(name, overrides)) is None


@pytest.mark.parametrize(
    ("name", "override", "study"),
    [
        ("cifar10/erm", "model.name=small-cnn", "cifar10"),
        ("cifar10-fast/erm", "model.name=small-cnn", "cifar10-fast"),
        ("cifar10-fast/erm", "data.ood.svhn=svhn/test.beton", "cifar10-fast"),
        ("cifar10-fast/erm", "model.name=resnet18-cifar", "cifar10"),
    ],
)
def test_of_two_studies_on_the_same_images_a_run_belongs_to_the_nearer(name, override, study):
    assert study_with(Recipe.from_yaml(name, [override])) is STUDIES[study]


def test_linear_mixoe_has_no_published_figures():
    assert not STUDIES["ships"].has(Recipe.from_yaml("ships/mixoe_linear"))
