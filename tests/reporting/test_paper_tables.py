"""Tables for a paper, and what a report shows of groups of sets, tuned settings and imported weights."""

import csv
import json
import re
import shutil
from statistics import fmean, stdev

import pytest

import fastood
from fastood.analysis.study import load_study
from fastood.reporting.formats import write_paper_tables, write_study
from fastood.reporting.latex import latex
from fastood.reporting.markdown import markdown
from fastood.reporting.table import Best, Table
from fastood.runs.folder import Run
from fastood.studies.plan import plan_sweep
from fastood.studies.sweep import run_sweep
from tests.support import toy_recipe

GROUPS = {"near": ["L2", "noise"], "far": ["dark"]}
COLUMNS = {"L2": ["L2"], "noise": ["noise"], "near (mean)": ["L2", "noise"]}
COLUMNS |= {"dark": ["dark"], "far (mean)": ["dark"], "L1": ["L1"]}


def amend(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture(scope="module")
def swept(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.evaluation.finish.write_run_page", lambda folder: None)
        run_sweep(
            plan_sweep([str(data / "recipe.yaml")], [0, 1], [f"output={folder}"], ["method.name=oe,erm"])
        )
    return folder / "recipe"


@pytest.fixture
def runs(swept, tmp_path):
    """Copies, by method, which name GROUPS."""
    for method in ("erm", "oe"):
        shutil.copytree(swept / f"method.name={method}", tmp_path / method)
    for file in tmp_path.rglob("metrics.json"):
        amend(file, ood_groups=GROUPS)
    return {method: sorted((tmp_path / method).iterdir()) for method in ("erm", "oe")}


def by_seed(runs, sets, metric, score="msp"):
    def mean(run):
        rows = [row for row in Run(run).metrics()["rows"] if (row["score"], row["known"]) == (score, "id")]
        return fmean(row[metric] for row in rows if row["novel"] in sets)

    return [100 * mean(run) for run in runs]


def cell(values):
    return f"{fmean(values):.2f} ± {stdev(values):.2f}"


def read_tables(path):
    """Of a Markdown file: the rows of each table, by its title."""
    return {
        block.partition("\n")[0]: [
            line[2:-2].split(" | ") for line in block.splitlines() if line[:2] == "| " and "---" not in line
        ]
        for block in path.read_text().split("### ")[1:]
    }


@pytest.mark.slow
def test_cells_are_means_over_sets_then_seeds_with_the_best_in_bold(cli, runs, tmp_path):
    assert cli("report", tmp_path, "--paper", tmp_path / "a.md").status == 0
    methods, _, of_oe = read_tables(tmp_path / "a.md").values()
    assert methods[0] == ["Metric", "Method", *COLUMNS, "Accuracy"] and of_oe[0][1:] == ["Score", *COLUMNS]
    for table, subjects in (
        (methods, {method: (method, "msp") for method in runs}),
        (of_oe, {score: ("oe", score) for score in ("msp", "energy", "cos")}),
    ):
        panels = table[1 : 1 + len(subjects)], table[1 + len(subjects) :]
        for rows, metric, best in zip(panels, ("auroc", "fpr95"), (max, min), strict=True):
            assert [row[1] for row in rows] == list(subjects)
            for at, sets in enumerate(COLUMNS.values(), 2):
                values = [by_seed(runs[method], sets, metric, score) for method, score in subjects.values()]
                top = best(round(fmean(each), 2) for each in values)
                wanted = [
                    f"**{cell(each)}**" if round(fmean(each), 2) == top else cell(each) for each in values
                ]
                assert [row[at] for row in rows] == wanted
    accuracies = [100 * Run(run).metrics()["accuracy"] for run in runs["oe"]]
    assert methods[2][-1].strip("*") == cell(accuracies)


@pytest.mark.slow
def test_without_groups_the_mean_comes_last_and_a_lone_row_is_not_bold(cli, swept, tmp_path):
    run = shutil.copytree(swept / "method.name=oe/seed-0", tmp_path / "run")
    settings = Run(run).metrics()["settings"]
    settings["eval"]["scores"] = ["msp"]
    amend(run / "metrics.json", settings=settings)
    write_paper_tables(load_study([run]), tmp_path / "a.md")
    ((header, auroc, _),) = read_tables(tmp_path / "a.md").values()
    assert header[2:] == ["L1", "L2", "noise", "dark", "Mean", "Accuracy"]
    assert auroc[-2] == f"{by_seed([run], header[2:6], 'auroc')[0]:.2f}"
    status, _, err = cli("report", run, "--paper", tmp_path / "a.csv")
    assert status == 2 and "--paper" in err and "'.md', '.tex'" in err


@pytest.mark.slow
def test_groups_of_sets_and_the_papers_tables_are_in_every_format(cli, runs, tmp_path):
    near = by_seed(runs["oe"], GROUPS["near"], "auroc")
    assert f"oe {cell(near)} [" in " ".join(cli("report", tmp_path).out.split())
    study = load_study([tmp_path])
    for suffix in ("csv", "html", "md", "tex"):
        write_study(study, tmp_path / f"a.{suffix}")
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    rows = {(row["group"], row["score"], row["novel"], row["metric"]): row for row in rows}
    row = rows["oe", "msp", "near", "auroc"]
    assert 100 * float(row["mean"]) == pytest.approx(fmean(near)) and row["baseline"] == "erm"
    # A group of one set has that set's interval.
    assert rows["oe", "msp", "far", "auroc"] | {"novel": "dark"} == rows["oe", "msp", "dark", "auroc"]
    for suffix in ("html", "md", "tex"):
        text = (tmp_path / f"a.{suffix}").read_text()
        for words in ("near (mean)", "near is over L2, noise", "mixup, Table 3", "TernaryMixOE, Table II"):
            assert words in text
    assert re.search(r"<b>[\d.]+</b><small> ± [\d.]+</small>", (tmp_path / "a.html").read_text())
    labels = re.findall(r"\\label\{(.*)\}", (tmp_path / "a.tex").read_text())
    assert labels[:3] == ["tab:a:methods", "tab:a:scores", "tab:a:scores-2"] and len({*labels}) == len(labels)


@pytest.mark.slow
def test_runs_may_differ_in_their_groups(runs, tmp_path):
    amend(runs["erm"][1] / "metrics.json", ood_groups={})
    amend(runs["oe"][0] / "metrics.json", ood_groups={"near": ["L1"], "levels": ["L1", "L2"]})
    study = load_study([tmp_path])
    assert study.comparisons[0].ood_groups == GROUPS | {"levels": ["L1", "L2"]}
    assert study.warnings == [
        "The runs differ in the sets of data.ood_groups.near. Here it is 'L2', 'noise' for all of them."
    ]


@pytest.mark.slow
def test_tuned_settings_are_shown_for_each_seed(cli, runs, tmp_path):
    for run, value, auroc in zip(
        [*runs["erm"], *runs["oe"]], (1, 1, 2, 3), (0.8, 0.9, 0.7, 0.6), strict=True
    ):
        tuned = {"energy": {"settings": {"t": value}, "auroc": auroc}, "cos": {"settings": {}, "auroc": None}}
        amend(run / "metrics.json", tuned=tuned)
    out = cli("report", tmp_path, "--output", tmp_path / "a.md").out
    assert read_tables(tmp_path / "a.md")["Settings chosen on validation data"][1:5] == [
        ["energy", "erm", "t=1", "0, 1", "85.00 ± 7.07"],
        ["", "oe", "t=2", "0", "70.00"],
        ["", "oe", "t=3", "1", "60.00"],
        ["cos", "erm", "no grid point applies", "0, 1", "-"],
    ]
    assert "t=3" in out and "The settings of energy were chosen" in (tmp_path / "a.md").read_text()
    write_study(load_study(runs["oe"]), tmp_path / "a.html")
    assert "t=3" in (tmp_path / "a.html").read_text()


@pytest.mark.slow
def test_a_note_says_whose_aupr_is_by_trapezoids(cli, runs, tmp_path):
    assert "trapezoid" not in cli("report", tmp_path).out
    for run in runs["oe"]:
        settings = Run(run).metrics()["settings"]
        settings["eval"]["aupr"] = "trapezoid"
        amend(run / "metrics.json", settings=settings)
    assert "by the trapezoid rule, not average precision" in cli("report", *runs["oe"]).out
    assert re.search("by the trapezoid rule for oe.*, and average precision", cli("report", tmp_path).out)


@pytest.mark.slow
def test_the_page_of_imported_weights_tells_of_no_training(runs, tmp_path):
    run = runs["erm"][0]
    (run / "inputs.png").unlink()
    amend(run / "run.json", imported={"source": "/in/<i>best.ckpt", "digest": "ab"}, training_seconds=None)
    write_study(load_study([run]), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "/in/&lt;i&gt;best.ckpt" in page and "Weights imported from" in page
    assert [each for each in ("Training inputs", "Minutes", "fastood sweep", "<i>") if each in page] == []


@pytest.mark.slow
def test_imported_weights_are_told_apart_by_what_differs_in_their_paths(runs, tmp_path):
    shutil.rmtree(tmp_path / "oe")
    shutil.copytree(tmp_path / "erm", tmp_path / "other")
    for run in tmp_path.glob("*/seed-*"):
        source = f"/nets/{run.parent.name}_e100/s{run.name[-1]}/best.ckpt"
        amend(run / "run.json", imported={"source": source, "digest": "ab"})

    def groups(folder):
        return {group.label: group.seeds for group in load_study([folder]).comparisons[0].groups}

    assert groups(tmp_path / "erm") == {"imported": [0, 1]}
    assert groups(tmp_path) == {"imported weights=erm_e100": [0, 1], "imported weights=other_e100": [0, 1]}


def test_a_wide_table_spans_both_columns_of_a_page():
    narrow, wide = (latex([Table("A", ["x"] * count, [[["1"] * count]])], "a") for count in (6, 7))
    assert r"\begin{table}" in narrow and r"\begin{table*}" in wide and r"\end{table*}" in wide


def test_latex_of_a_table_for_a_paper():
    rows = [["AUROC ↑", "a_b", Best("90.00 ± 1.00")], ["", "x--y ± é名", "80.00"]]
    table = Table("Of 50%", ["Metric", "Method", "s&t"], [rows], 2, "A note.", "methods", panels=True)
    lines = latex([table], "my table#1").splitlines()
    for line in (
        r"\caption{Of 50\%. A note.}",
        r"\label{tab:my-table-1:methods}",
        r"\begin{tabular}{@{}lr@{}}",
        r"Method & s\&t \\",
        r"\multicolumn{2}{@{}l}{\emph{AUROC $\uparrow$}} \\",
        r"a\_b & \textbf{90.00}{\tiny$\pm$1.00} \\",
        r"x-{}-y $\pm$ é\ifdefined\Umathcode 名\else(U+540D)\fi{} & 80.00 \\",
    ):
        assert line in lines
    assert markdown([table]).endswith(
        "| AUROC ↑ | a_b | **90.00 ± 1.00** |\n|  | x--y ± é名 | 80.00 |\n\nA note.\n"
    )


def test_latex_keeps_within_a_page_and_its_store_of_floats():
    sections = [[[f"row {part} {at}", "1"] for at in range(10)] for part in range(9)]
    text = latex([Table("Long", ["Name", "Value"], sections, key="long")] * 10, "a")
    floats = text.split(r"\begin{table}")[1:]
    assert [each.count("row ") for each in floats] == [40, 40, 10] * 10
    assert max(part.count(r"\begin{table}") for part in text.split(r"\clearpage")) <= 18
    assert len(set(re.findall(r"\\label\{.*\}", text))) == text.count(r"\label") == 10


def main_rows(file):
    lines = file.read_text().split("\n\n")[1].replace("**", "").splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_the_main_table_sets_each_method_beside_its_own_score(runs, cli, tmp_path):
    outcome = cli("report", tmp_path, "--score", "erm=cos", "--score", "energy", "--paper", tmp_path / "a.md")
    header, _, erm, oe, erm_rates, _ = main_rows(tmp_path / "a.md")
    assert header == ["Metric", "Method", "Score", *COLUMNS, "Accuracy"]
    for row, method, score, metric in (
        (erm, "erm", "cos", "auroc"),
        (oe, "oe", "energy", "auroc"),
        (erm_rates, "erm", "cos", "fpr95"),
    ):
        expected = [cell(by_seed(runs[method], sets, metric, score)) for sets in COLUMNS.values()]
        assert row[1:-1] == [method, score, *expected]
    assert "each with its own score" in outcome.out


@pytest.mark.pages
def test_benchmarks_stand_side_by_side(data, runs, cli, tmp_path):
    shutil.copy(data / "test.beton", tmp_path / "other.beton")
    other = f"data.test={tmp_path}/other.beton", "data.holdout={}", f"output={tmp_path}/other"
    metrics = fastood.fit(toy_recipe(data, *other))
    files = "--paper", tmp_path / "a.md", "--output", tmp_path / "a.html"
    assert cli("report", tmp_path, "--score", "erm=cos", *files).status == 0
    header, _, erm, oe, *_ = main_rows(tmp_path / "a.md")
    erm, oe = (dict(zip(header, row, strict=True)) for row in (erm, oe))
    assert erm[f"{data.name}: near"] == cell(by_seed(runs["erm"], GROUPS["near"], "auroc", "cos"))
    assert erm["other: Mean"] == f"{by_seed([tmp_path / 'other'], ['noise', 'dark'], 'auroc', 'cos')[0]:.2f}"
    assert (erm["other: Accuracy"], oe["other: Accuracy"]) == (f"{100 * metrics['accuracy']:.2f}", "-")
    assert "other: Mean" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (["eem=msp"], "no group or folder is 'eem'"),
        (["=msp"], "no group or folder is ''"),
        (["oe=knn"], "has no score 'knn'"),
        (["msp", "cos"], "only one can lead"),
    ],
)
def test_a_score_that_cannot_be_given_is_refused(runs, cli, tmp_path, scores, message):
    assert message in cli("report", tmp_path, *(f"--score={each}" for each in scores)).err
