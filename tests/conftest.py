import gc
import shutil
import sys
from importlib import import_module
from typing import NamedTuple

import pytest
import torch

import fastood
from fastood.cli import main
from fastood.methods.registry import METHODS
from fastood.models.single_pass import SinglePass
from fastood.scores.registry import SCORES
from tests.inspection_line import build_line
from tests.support import toy_recipe, write_toy_data


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("cpu") and torch.cuda.is_available():
        pytest.skip("holds only on a CPU; hide the GPU with CUDA_VISIBLE_DEVICES=")
    torch.default_generator.manual_seed(0)  # Or a test would depend on which ran before it.
    gc.freeze()  # Each run collects garbage twice, and walking torch's objects would take most of its time.


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # torch would take code from it that was made for another ATEN_CPU_CAPABILITY, and crash.
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(autouse=True)
def registries():
    """What a test registers is forgotten after it, or when it calls this."""
    before = [(table, dict(table)) for table in (METHODS, SCORES)]

    def restore():
        for table, entries in before:
            table.clear()
            table.update(entries)
        sys.modules.pop("tests.plugin", None)

    yield restore
    restore()


@pytest.fixture(autouse=True)
def blank_pages(request, monkeypatch):
    """Drawing a run's page takes longer than training a toy run, so only tests marked `pages` do it."""
    if not request.node.get_closest_marker("pages"):
        finish = import_module("fastood.evaluation.finish")
        monkeypatch.setattr(finish, "write_run_page", lambda run: (run / "report.html").touch())


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of toy betons and their recipe.yaml. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("data")
    write_toy_data(folder)
    return folder


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A finished TernaryMixOE run. Tests that write to a run copy it first."""
    output = tmp_path_factory.mktemp("trained") / "run"
    scores = "eval.scores=[msp, msp_t, energy, odin, cos, msp+cos, odin+cos, energy+cos]"
    fastood.fit(toy_recipe(data, f"output={output}", "method.name=ternary_mixoe", "optim.epochs=12", scores))
    return output


@pytest.fixture
def images_read(monkeypatch):
    """The size of each batch that evaluation has passed through a network."""
    counts, original = [], SinglePass.__call__

    def counting(self, images, *steps):
        counts.append(len(images))
        return original(self, images, *steps)

    monkeypatch.setattr(SinglePass, "__call__", counting)
    return counts


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the `fastood` command in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["fastood", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def built_line(tmp_path_factory):
    """`photos` of three parts, and the `run` that was built from them. Tests that write take `line`."""
    return build_line(tmp_path_factory.mktemp("line"))


@pytest.fixture
def line(built_line, tmp_path, monkeypatch):
    """A copy, as the working directory."""
    monkeypatch.setattr("fastood.detector.calibrate.write_run_page", lambda folder: None)
    monkeypatch.chdir(shutil.copytree(built_line, tmp_path / "line"))
    recipe = tmp_path / "line/run/recipe.yaml"
    recipe.write_text(recipe.read_text().replace(str(built_line), str(tmp_path / "gone")))
    return tmp_path / "line"
