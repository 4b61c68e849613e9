import json

import pytest
import torch
from safetensors.torch import load_file
from torch._dynamo.utils import counters

import fastood
from fastood.models.building import build_classifier
from fastood.runs.start import open_splits, starting_network
from fastood.system.errors import TrainingError
from fastood.training import compiling
from fastood.training.arithmetic import Arithmetic
from fastood.training.compiling import Compiled
from fastood.training.launch import start_accelerator
from fastood.training.objective import Objective
from fastood.training.step import Stepper
from tests.support import toy_recipe

pytestmark = pytest.mark.slow


@pytest.fixture
def tracing(monkeypatch):
    """Dynamo without the code generator, which takes a minute. Gives the options that were asked for."""
    asked, original = [], torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, mode, dynamic: (asked.append(mode), original(f, backend="eager", dynamic=dynamic))[1],
    )
    return asked


def run_steps(compiled, *sizes):
    for size in sizes:
        with compiled.step(size):
            compiled(torch.ones(size))
    return compiled.fallbacks


def test_a_dozen_settings_stay_compiled(tracing):
    assert [run_steps(Compiled(lambda x: x.sin(), False), size) for size in range(2, 14)] == [[]] * 12


def test_a_step_that_is_left_uncompiled_is_noticed(tracing, monkeypatch, capsys):
    monkeypatch.setattr(compiling, "RECOMPILE_LIMIT", 1)
    with torch.compiler.set_stance("force_eager"):
        assert len(run_steps(Compiled(lambda x: x.sin(), False), 2, 2)) == 1
    assert capsys.readouterr().err.count("Warning: torch.compile left the step uncompiled") == 1


def test_a_graph_break_is_noticed(tracing):
    (fallback,) = run_steps(Compiled(lambda x: x.sin() if x.sum() > 0 else x, False), 2)
    assert "several pieces" in fallback


def test_skipped_cuda_graphs_are_noticed(tracing):
    from torch._inductor.cudagraph_utils import log_cudagraph_skip_and_bump_counter

    compiled = Compiled(lambda x: x.sin(), True)
    with compiled.step(2):
        log_cudagraph_skip_and_bump_counter("skipping cudagraphs due to mutated inputs")
    assert tracing == ["reduce-overhead"] and "without CUDA graphs" in compiled.fallbacks[0]


def test_a_compiler_that_fails_names_the_key(monkeypatch):
    original = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: original(f, backend=lambda *_: 1 / 0))
    with pytest.raises(TrainingError, match=r"runtime\.compile=false"):
        run_steps(Compiled(lambda x: x.cos(), False), 2)


@pytest.mark.parametrize(("graphs", "compilations"), [(False, 1), (True, 2)])
def test_beside_cuda_graphs_a_short_batch_is_compiled_too(data, tracing, graphs, compilations):
    recipe = toy_recipe(data, "runtime.compile=true", "optim.batch_size=40")
    accelerator, classifier = start_accelerator()[0], starting_network(recipe, open_splits(recipe)).classifier
    stepper = Stepper(classifier, recipe.method, recipe.optim, recipe.runtime, accelerator)
    stepper.compiled.cuda_graphs, before = graphs, counters["stats"]["unique_graphs"]
    for batch in fastood.Loader(recipe, accelerator.device).epoch(0):
        stepper.backward(batch, usual_size=len(batch.images) == 40)
    assert counters["stats"]["unique_graphs"] - before == compilations


def test_a_compiled_run_ends_where_an_eager_one_does(data, tmp_path):
    settings = "model.factory=tests.training.test_optimizers:network", "runtime.precision=float32"
    settings += "plugins=tests.plugin", "method.name=centres"
    for run in ("true", "false"):
        fastood.fit(toy_recipe(data, f"output={tmp_path / run}", f"runtime.compile={run}", *settings))
    runtime = json.loads((tmp_path / "true/run.json").read_text())["runtime"]
    assert runtime["compile"] and runtime["fallbacks"] == []
    weights = [load_file(tmp_path / run / "model.safetensors") for run in ("true", "false")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("method", ["energy", "ternary_mixoe", "regmixup", "logitnorm"])
def test_a_step_is_one_graph_for_the_compiler(data, method):
    recipe = toy_recipe(data, f"method.name={method}")
    network = build_classifier("small-cnn", 4, (10, 10))
    objective = Objective(network, recipe.method, Arithmetic(bfloat16=True), 0.1)
    batch = next(fastood.Loader(recipe).epoch(0))
    eager = objective(batch.images, batch.targets, batch.views, True)
    objective.compiled = torch.compile(objective.terms, backend="eager", fullgraph=True)
    torch.testing.assert_close(objective(batch.images, batch.targets, batch.views, True), eager)
