"""The manual's examples, run as they are written."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fastood
from fastood import Recipe, methods
from fastood.recipe.keys import dotted
from fastood.scores.keys import declared_keys
from tests.hub_models import save_model
from tests.inspection_line import CLASSES, KEYS, save_parts
from tests.support import ROOT, random_images

DOCS = ROOT / "docs"


def blocks(page, language):
    """The title and text of each fenced block."""
    return re.findall(
        rf'^```{language}(?: title="(.*?)")?\n(.*?)^```', (DOCS / page).read_text(), re.M | re.S
    )


def save_images(folder, seed, tint):
    folder.mkdir(parents=True)
    for at, pixels in enumerate(random_images(6, seed, 20, 30, top=128)):
        Image.fromarray((pixels + tint).astype("uint8")).save(folder / f"{at}.jpg")


@pytest.mark.slow
@pytest.mark.pages
def test_the_tutorial_and_the_python_examples_that_build_on_it(tmp_path, cli, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classes = ["apple", "pear", "hammer", "saw", "boot"]
    for seed, (split, number) in enumerate(
        (split, number) for split in ("train", "test") for number in range(5)
    ):
        save_images(Path("photos", split, classes[number]), seed, [number * 30, 120 - number * 30, 0])
    for seed, name in enumerate(["unrelated", "textures", "new-photos"], 10):
        save_images(Path(name), seed, 60)
    for title, text in blocks("tutorial.md", "csv") + blocks("tutorial.md", "yaml"):
        Path(title).write_text(text)

    save_model(tmp_path / "hub")

    def run_commands(page):
        for command in "".join(text for _, text in blocks(page, "sh")).splitlines():
            # In place of the default backbone, which is a download.
            tiny = ["model.name=hf:hub", "model.layers=1", "optim.epochs=5"] * command.startswith(
                "fastood build"
            )
            outcome = cli(*shlex.split(command)[1:], *tiny)
            assert outcome.status == 0, outcome.err
        return outcome

    outcome = run_commands("tutorial.md")
    assert (
        len(
            re.findall(
                r"^new-photos/\d.jpg +(apple|hammer|saw) +(known|semantic_ood|true_ood) ", outcome.out, re.M
            )
        )
        == 6
    )

    run_commands("detector.md")
    exec(dict(blocks("detector.md", "python"))["judge.py"], script := {})
    for answer in fastood.Detector.load("runs/mine", "cpu").predict(["photos/test/pear", "textures"]):
        assert script["judge"](answer["path"]) == (answer["class"], answer["verdict"])

    threads = torch.get_num_threads()
    for page in ("methods.md", "metrics.md", "detector.md", "importing.md", "beton.md"):
        for _, code in blocks(page, "python"):
            exec(code, {"__name__": "example"})
    torch.set_num_threads(threads)

    # An earlier manual showed this script, so it must keep working.
    exec((ROOT / "tests/fixtures/first_example.txt").read_text(), {"__name__": "example"})
    assert "{'score': 'gap', 'known': 'id', 'novel': 'L1'" in capsys.readouterr().out

    for title, text in blocks("extending.md", "python"):
        Path(title).write_text(text)
    run_commands("extending.md")
    sys.modules.pop("my_ideas")
    assert "spread" in np.load("runs/centres/recipe/seed-1/scores.npz")


@pytest.mark.slow
def test_the_upkeep_of_a_detector(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_parts(Path("photos"), dict.fromkeys(CLASSES, 40))
    for seed, name in enumerate(["today", "checked"], 1):
        save_parts(Path(name), dict.fromkeys(CLASSES, 25) | {"leaf_mold": 15}, seed)
    for command in "".join(text for _, text in blocks("upkeep.md", "sh")).splitlines():
        program, *arguments = shlex.split(command.replace("--size 112", f"--size 16 {shlex.join(KEYS)}"))
        if program == "mv":
            shutil.move(*arguments)
        elif program == "fastood" and arguments[0] != "serve":
            assert (outcome := cli(*arguments)).status == 0, outcome.err
    assert "Only runs/v2 knows 'leaf_mold'" in outcome.out
    exec(blocks("upkeep.md", "python")[0][1], script := {})
    assert script["found"]["finding"] == "nothing" and "leaf_mold" in script["facts"]["classes"]


def test_the_loader_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train/apple", "train/pear", "test/pear"]):
        save_images(Path("photos", name), seed, 60)
    for page in ("../README.md", "loader.md", "converting.md"):
        script = {}
        for _, code in blocks(page, "python"):
            # At a smaller size, the network trains in a moment.
            exec(code.replace("224", "16"), script)
    assert fastood.Loader("pairs.beton").classes == ["cat", "dog"]


def test_every_recipe_key_is_documented():
    pages = "".join((DOCS / page).read_text() for page in ("recipes.md", "methods.md", "scores.md"))
    keys = [*dotted(Recipe(output="run", data={"train": "a", "test": "b"}))]
    keys += [f"method.{key}" for method in methods.METHODS.values() for key in method.model_fields]
    keys += [f"eval.{key}" for key in declared_keys()]
    assert [
        key for key in keys if f"`{key}`" not in pages and f"`{key.partition('.')[2]}`" not in pages
    ] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
