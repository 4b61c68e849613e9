"""`fastood report --figures`, and the warning of networks near chance."""

import re

import pytest

from fastood.analysis.curves import curves_of
from fastood.analysis.study import load_study
from fastood.reporting import figures, plots
from fastood.studies.plan import plan_sweep
from fastood.studies.sweep import run_sweep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("varied"), [str(data / "recipe.yaml")]
    keys = [f"output={folder}", "eval.scores=[msp]", "optim.epochs=6"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.evaluation.finish.write_run_page", lambda run: None)
        run_sweep(plan_sweep(names, [0, 1], keys))
        run_sweep(plan_sweep(names, [0, 1], [*keys, "method.name=mixoe"], ["method.alpha=10,0.1,2"]))
    return folder


def test_each_plot_is_a_pdf_of_a_column_s_width(cli, runs, tmp_path):
    outcome = cli("report", runs, "--figures", tmp_path / "figures")
    assert outcome.status == 0 and "near the" not in outcome.out
    files = {file.stem: file.read_bytes() for file in (tmp_path / "figures").iterdir()}
    assert {"auroc", "difference", "auroc-against-method-alpha", "roc-noise", "margins-erm"} <= files.keys()
    for content in files.values():
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) == pytest.approx(3.3 * 72)
        assert b"/Type3" not in content
    assert "is a file" in cli("report", runs, "--figures", tmp_path / "figures/auroc.pdf").err


def test_the_curve_has_each_group_s_mean_and_interval(runs, monkeypatch):
    (comparison,) = load_study([runs]).comparisons
    (varied,), leads = curves_of(comparison.groups), figures.headlines(comparison)
    assert [group.label for group in varied.levels] == ["erm"]
    monkeypatch.setattr(plots, "_drawn", lambda axes: axes)
    with plots.styled(for_paper=True):
        axes = plots.curves(varied, leads, "AUROC")
    curve, *bars, level = axes.lines
    shown = [leads[varied.lines["mixoe"][value]] for value in ("0.1", "2", "10")]
    assert list(curve.get_xdata()) == [0.1, 2, 10] and axes.get_xscale() == "log"
    assert list(curve.get_ydata()) == pytest.approx([100 * each.mean for each in shown])
    assert [tuple(bar.get_ydata()) for bar in bars] == [
        (100 * f.interval.low, 100 * f.interval.high) for f in shown
    ]
    assert level.get_ydata()[0] == pytest.approx(100 * leads[varied.levels[0]].mean)


def test_networks_near_chance_get_a_warning(cli, data, tmp_path):
    keys = "model.freeze=true", "optim.lr=1e-9", "optim.epochs=1", f"output={tmp_path}"
    assert cli("sweep", data / "recipe.yaml", *keys, "--seeds", "0,1,2").status == 0
    assert "always naming the commonest class" in " ".join(cli("report", tmp_path).out.split())
