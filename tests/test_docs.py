"""The manual's examples, run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import fastood
from fastood import Recipe
from scripts import reference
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
        """Returns all that they printed."""
        printed = ""
        for command in "".join(text for _, text in blocks(page, "sh")).splitlines():
            # In place of the default backbone, which is a download.
            tiny = ["model.name=hf:hub", "model.layers=1"] * command.startswith("fastood build")
            outcome = cli(*shlex.split(command)[1:], *tiny)
            assert outcome.status == 0, outcome.err
            printed += outcome.out
        return printed

    printed = run_commands("tutorial.md")
    verdicts = re.findall(r"^new-photos/\d.jpg +(apple|hammer|saw) +(known|\w+_ood) ", printed, re.M)
    assert len(verdicts) == 6
    assert "ternary\\_mixoe" in Path("table.tex").read_text()

    run_commands("detector.md")
    exec(dict(blocks("detector.md", "python"))["judge.py"], script := {})
    for answer in fastood.Detector.load("runs/mine", "cpu").predict(["photos/test/pear", "textures"]):
        assert script["judge"](answer["path"]) == (answer["class"], answer["verdict"])

    threads = torch.get_num_threads()
    for page in ("methods.md", "metrics.md", "detector.md", "importing.md", "formats.md"):
        for _, code in blocks(page, "python"):
            exec(code, {"__name__": "example"})
    torch.set_num_threads(threads)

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
    assert "only runs/v2 knows ('leaf_mold')" in outcome.out
    exec(blocks("upkeep.md", "python")[0][1], script := {})
    assert script["found"]["finding"] == "nothing" and "leaf_mold" in script["metadata"]["classes"]


def test_the_loader_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train/apple", "train/pear", "test/pear"]):
        save_images(Path("photos", name), seed, 60)
    for page in ("loader.md", "../README.md", "converting.md"):
        script = {}
        for _, code in blocks(page, "python"):
            # At a smaller size, the network trains in a moment.
            exec(code.replace("224", "16"), script)
    assert fastood.Loader("pairs.beton").classes == ["cat", "dog"]


def test_the_readme_s_recipe_is_valid(tmp_path):
    (tmp_path / "recipe.yaml").write_text(dict(blocks("../README.md", "yaml"))["recipe.yaml"])
    assert Recipe.from_yaml(tmp_path / "recipe.yaml").data.holdout == {"class": ("pear",)}


def test_the_reference_is_up_to_date():
    stale = [
        name for name, text in reference.pages().items() if (reference.REFERENCE / name).read_text() != text
    ]
    assert stale == [], "Run `make docs`."


def build_site(folder):
    shutil.copy(ROOT / "mkdocs.yml", folder)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize(("more", "builds"), [("", True), ("[A broken link](runs.md#nowhere)", False)])
def test_the_site_builds_unless_a_link_is_broken(tmp_path, more, builds):
    shutil.copytree(DOCS, tmp_path / "docs")
    (tmp_path / "docs/index.md").write_text(f"{(DOCS / 'index.md').read_text()}\n{more}\n")
    done = build_site(tmp_path)
    assert (done.returncode == 0) == builds, done.stdout + done.stderr


def test_every_page_is_in_the_site_s_menu():
    menu = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    listed = {page for section in menu for pages in section.values() for page in pages}
    assert listed == {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_into_the_manual_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
