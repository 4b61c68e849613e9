"""`fastood demo`: both papers' methods beside plain training, in a few minutes on a CPU."""

import json
from pathlib import Path

from fastood.analysis.study import load_study
from fastood.beton.pictures import stored_image
from fastood.cli.demo_data import write_demo_data
from fastood.detector.detector import Detector
from fastood.recipe import Recipe
from fastood.recipe.reading import shipped_recipes
from fastood.reporting.formats import write_study
from fastood.reporting.summary import right_share
from fastood.reporting.table import Table, percent, section
from fastood.reporting.terminal import print_block
from fastood.runs.folder import Run
from fastood.runs.metrics import Metrics
from fastood.runs.splitting import splits_of
from fastood.system.files import check_holds_only
from fastood.system.terminal import note
from fastood.training.fit import fit

METHODS = ("erm", "intra_mixup", "ternary_mixoe")
SCORES = ("msp", "energy", "msp+cos")
COMPARISONS = {
    ("id", "L1"): "Known vs L1 (bags)",
    ("id", "L2"): "Known vs L2 (shirts, sandals)",
    ("id", "true_ood"): "Known vs True OOD (digits, noise)",
    ("semantic_ood", "true_ood"): "Semantic vs True",
}
RIGHT_VERDICTS = {
    "id": "Known clothes called known",
    "semantic_ood": "Held-out clothes called a new kind",
    "true_ood": "Digits and noise called something else",
}
EXAMPLES_PER_SET = 2


def run_demo(output: Path) -> None:
    if not (output / "runs" / METHODS[0]).is_dir():
        check_holds_only(output, ["data"])
    write_demo_data(output / "data")
    recipes = {method: _recipe(method, output) for method in METHODS}
    results = {}
    for number, (method, recipe) in enumerate(recipes.items(), 1):
        note("")
        note(f"Method {number} of {len(recipes)}: {method}")
        results[method] = Metrics.of(fit(recipe))
    _print_comparison(recipes, results)
    _print_verdicts(recipes[METHODS[-1]], output / "images")
    write_study(load_study([output / "runs"]), output / "report.html")
    note("")
    note(f"The report: {output / 'report.html'}")
    note(f"The curves: tensorboard --logdir {output / 'runs'}")


def _recipe(method: str, output: Path) -> Recipe:
    settings = {"output": str(output / "runs" / method), "data.root": str(output / "data")}
    overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return Recipe.from_yaml(shipped_recipes()[f"fashion-mnist/{method}"], overrides)


def _print_comparison(recipes: dict[str, Recipe], results: dict[str, Metrics]) -> None:
    seconds = [Run(recipe.output).record()["training_seconds"] for recipe in recipes.values()]
    overview = [
        ["Accuracy", "", *(percent(metrics.accuracy) for metrics in results.values())],
        ["Seconds of training", "", *(f"{each:.0f}" for each in seconds)],
    ]
    sections = [overview]
    for pair, title in COMPARISONS.items():
        rows = [[s, *(percent(each.detections[s, pair].auroc) for each in results.values())] for s in SCORES]
        sections.append(section(title, rows))
    print_block(
        Table("Fashion-MNIST, one seed: accuracy and AUROC in percent", ["", "Score", *results], sections, 2)
    )
    shares = [
        [title, *(right_share(name, metrics.confusion[name]) for metrics in results.values())]
        for name, title in RIGHT_VERDICTS.items()
    ]
    print_block(Table("Right verdicts", ["", *results], [shares]))


def _print_verdicts(recipe: Recipe, folder: Path) -> None:
    """The first images of each test set, as files, the way a user would have them."""
    folder.mkdir(exist_ok=True)
    truths = {}
    for name, parts in splits_of(recipe).test_sets.items():
        subset = parts[-1]
        for number, label in enumerate(subset.class_names[:EXAMPLES_PER_SET]):
            path = folder / f"{name}-{number}.png"
            stored_image(subset.beton, int(subset.indices[number])).save(path)
            truths[path] = f"{label} ({'known' if name == 'id' else 'held out'})" if label else name
    rows = []
    for path, found in zip(truths, Detector.load(recipe.output).predict(truths), strict=True):
        rows.append([path.name, truths[path], found["class"], found["verdict"], f"{found['score']:.3f}"])
    title = f"Verdicts of {recipe.method.name} for the images in {folder}"
    print_block(Table(title, ["Image", "Shows", "Class", "Verdict", "Score"], [rows], labels=4))
