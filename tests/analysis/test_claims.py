"""The verdicts on the papers' claims, from figures that are written here."""

from statistics import fmean

import pytest
from scipy import stats

from fastood.analysis.paper_studies import STUDIES
from fastood.analysis.reproduction import MethodRuns, Reproduction
from fastood.metrics.ood import METRICS
from fastood.reporting.markdown import markdown
from fastood.reporting.published_tables import reproduction_blocks
from fastood.runs.metrics import Metrics

SETS = "cifar100", "tinyimagenet", "gaussian"


def run_with(aurocs, sets=SETS, mean_out=1.2):
    """`aurocs` has each score's figure for each set."""
    rows = [
        {"score": score, "known": "id", "novel": name, "n_known": 9, "n_novel": 9}
        | dict.fromkeys(METRICS, value)
        for score, values in aurocs.items()
        for name, value in zip(sets, values, strict=True)
    ]
    angles = {"mean_in": 1, "std_in": 0.3, "mean_out": mean_out, "std_out": 0.4}
    return Metrics(
        accuracy=0.9,
        rows=rows,
        separability=dict.fromkeys(sets, angles),
        confusion={},
        detector={"score": "msp", "domain_score": "knn"},
        sets={name: {"count": 9, "fingerprint": name} for name in ("id", *sets)},
        settings={"eval": {"scores": list(aurocs), "balance_true_ood": False}, "detector": {}},
    )


def of_methods(study="cifar10", **by_seed):
    return Reproduction(
        STUDIES[study], [MethodRuns(name, name, [runs]) for name, runs in by_seed.items()], None
    )


def evidence(found, words):
    (lines,) = (each for each in found.evidence() if words in each[0].claim.text)
    return {each.column: each for each in lines}


def test_a_verdict_is_that_of_the_paired_t_interval_on_the_side_that_is_claimed():
    erm = [(0.80, 0.70, 0.5), (0.85, 0.75, 0.9), (0.90, 0.80, 0.6)]
    mixed = [(0.81, 0.68, 0.9), (0.861, 0.731, 0.5), (0.912, 0.779, 0.7)]
    runs = [{seed: run_with({"energy": each}) for seed, each in enumerate(side)} for side in (erm, mixed)]
    found = of_methods(erm=runs[0], intra_mixup=dict(reversed(runs[1].items())), inter_mixup=runs[1])
    beats, harms = evidence(found, "beats ERM with energy"), evidence(found, "behind ERM with energy")
    assert [beats[name].verdict for name in SETS] == ["holds", "the opposite holds", "within noise"]
    assert [harms[name].verdict for name in SETS] == ["the opposite holds", "holds", "within noise"]
    # The paper leaves CIFAR-100 out of its mean.
    for column, parts in {
        "cifar100": slice(0, 1),
        "gaussian": slice(2, 3),
        "mean over sets": slice(1, 3),
    }.items():
        sides = ([100 * fmean(run[parts]) for run in side] for side in (mixed, erm))
        interval = beats[column].interval
        assert (interval.low, interval.high) == pytest.approx(stats.ttest_rel(*sides).confidence_interval())
    assert (
        beats["tinyimagenet"].published == pytest.approx(90.57 - 88.99)
        and beats["cifar100"].published is None
    )


def test_an_unfinished_study_compares_the_seeds_that_both_sides_have():
    erm = {seed: run_with({"msp": (0.8 + seed / 100,) * 3}) for seed in range(3)}
    found = of_methods(erm=erm, intra_mixup={1: run_with({"msp": (0.9,) * 3}, mean_out=1.5)})
    line = evidence(found, "with msp")["cifar100"]
    assert line.gaps == pytest.approx([9]) and line.interval is None and line.verdict is None
    (separability,) = evidence(found, "separability").values()
    assert (separability.column, separability.published) == ("mean over sets", pytest.approx(2.8342 - 1.9469))
    assert separability.gaps == pytest.approx([(0.5**2 - 0.2**2) / 0.25])
    text = markdown(reproduction_blocks(found))
    assert "| cifar100 | +1.08 | +9.00 | - | 1 | - |" in text and "no verdict" in text
    assert "Published figures are" in text and "| Inter-class" not in text and "with odin |" not in text
    assert "Of the study's 10 claims, these runs leave 7 untested." in text
    assert (
        "| intra_mixup | 1.000 | 1.000 | 1.000 | 1.000 | 2.834 |"
        in text.partition("Our angular separability")[2]
    )
    assert of_methods(erm=erm).evidence() == []


def test_only_figures_of_another_data_set_are_marked():
    def text(study, sets):
        runs = {0: run_with({"msp": [0.8]}, sets)}
        return markdown(reproduction_blocks(of_methods(study, erm=runs, mixoe=runs)))

    groceries = text("groceries", ["L3"])
    assert "| erm / msp | published, FGVC-Aircraft | 89.14 | 88.43 | 75.39 | 85.62 | 81.96 |" in groceries
    assert groceries.count("| Published, FGVC-Aircraft |") == 2 and "ublished |" not in groceries
    assert "ublished, " not in text("aircraft", ["L3"]) + text("cifar10-fast", ["cifar100"])


def test_the_defaults_are_set_against_the_papers_way_with_no_published_difference():
    ways = {"ternary_mixoe": 0.8, "ternary_mixoe (paper's way)": 0.7}
    runs = {name: {0: run_with({"msp": [auroc]}, ["L3"])} for name, auroc in ways.items()}
    line = evidence(of_methods("groceries", **runs), "defaults beat")["L3"]
    assert (line.gaps, line.published) == (pytest.approx([10]), None)


def test_a_method_with_two_settings_tests_no_claim():
    runs = [{0: run_with({"msp": (0.8,) * 3})}]
    methods = [MethodRuns("erm", "erm", runs), *(MethodRuns(label, "intra_mixup", runs) for label in "ab")]
    assert Reproduction(STUDIES["cifar10"], methods, None).evidence() == []


def test_splits_are_averaged_before_seeds_are_compared():
    def splits(*values):
        return [
            {seed: run_with({"msp": [each]}, ["L3"]) for seed, each in enumerate(split)} for split in values
        ]

    methods = [
        MethodRuns("mixoe", "mixoe", splits([0.5, 0.6, 0.1], [0.7, 0.8])),
        MethodRuns("ternary_mixoe", "ternary_mixoe", splits([0.6, 0.6], [0.7, 1.0])),
    ]
    line = evidence(Reproduction(STUDIES["aircraft"], methods, None), "finest level")["L3"]
    assert line.gaps == pytest.approx([5, 10]) and line.published == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["cifar10", "aircraft", "ships"])
def test_the_papers_own_figures_bear_out_what_we_say_that_they_claim(name):
    study = STUDIES[name]
    for claim in (each for each in study.claims if each.metric != "separability"):
        first, second = (study.figures[claim.metric, s.method, s.score] for s in (claim.of, claim.against))
        gaps = [first[each].mean - second[each].mean for each in claim.sets or first if each in first]
        for gap in gaps if study.by_level else [fmean(gaps)]:
            assert (gap > 0) == (claim.expect == "higher"), claim.text
