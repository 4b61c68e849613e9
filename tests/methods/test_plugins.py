"""A researcher's own methods and scores, through every command."""

import json
import os
import random
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import fastood
from fastood.system.errors import InputError
from fastood.system.user_code import import_plugin
from fastood.training.loop import Trainer
from tests.support import ROOT, assert_same_weights, random_images, toy_recipe

OWN = (
    "plugins=[my_ideas]",
    "method={name: centres, weight: 0.02}",
    "eval.scores=[msp, quantile, nearest_mean+cos]",
)


@pytest.fixture
def forget(registries):
    """Makes this process as one that has never imported the plug-in."""

    def forget():
        registries()
        sys.modules.pop("my_ideas", None)

    yield forget
    forget()


@pytest.fixture
def home(tmp_path, monkeypatch, forget):
    """A working directory with the plug-in and an image."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/plugin.py", "my_ideas.py")
    Image.fromarray(random_images(1, 4)[0]).save("image.png")
    return tmp_path


@pytest.fixture
def run(data, home, cli, forget):
    outcome = cli("train", data / "recipe.yaml", "output=run", *OWN)
    assert outcome.status == 0, outcome.err
    forget()
    return home / "run"


def test_a_method_s_parameters_are_trained_and_its_buffers_kept(data, run):
    state, recipe = (
        load_file(run / "method.safetensors"),
        toy_recipe(data, *OWN, "output=still", "optim.lr=1e-12"),
    )
    fastood.fit(recipe)
    start = load_file(recipe.output / "method.safetensors")
    assert (state["centres"] - start["centres"]).abs().max() > 0.01 and state["typical"].any()


def test_scores_get_the_training_means_and_their_own_fit(data, run):
    recipe = toy_recipe(data, "data.augment={crop: 10, pad: 0}")
    loader, network = (
        fastood.Loader(recipe),
        fastood.Detector.load(run, "cpu").classifier.requires_grad_(False),
    )
    training = list(loader._in_order([loader._splits.train], labelled=True))
    features = torch.cat([network.features(batch.images) for batch in training])
    labels = torch.cat([batch.targets.argmax(1) for batch in training])
    novel = torch.cat([network.features(batch.images) for batch in loader.test("noise")])
    table, cos = np.load(run / "scores.npz"), np.load(run / "margins.npz")["cos"]
    for values, middle in ((table["quantile"], np.median), (table["nearest_mean+cos"] - cos, np.mean)):
        centres = np.array([middle(features[labels == label].numpy(), axis=0) for label in range(4)])
        expected = -np.linalg.norm(novel.numpy()[:, None] - centres, axis=2).min(1)
        np.testing.assert_allclose(
            values[table["set"] == "noise"], expected, rtol=1e-2 if torch.cuda.is_available() else 1e-4
        )


@pytest.mark.pages
@pytest.mark.slow
def test_report_and_predict_need_no_code(run, home, cli):
    (home / "my_ideas.py").unlink()
    shown = cli("report", run, "--output", "page.html", "--score", "quantile")
    assert shown.status == 0 and "centres" in shown.out and "weight: 0.02" in (home / "page.html").read_text()
    for trust in ([], ["--trust-code"]):
        assert cli("predict", run, "image.png", *trust).status == 0
    assert list(fastood.Detector.load(run).score(random_images(2))) == ["msp", "domain_knn"]
    assert cli("eval", run, "eval.scores=[energy]").status == 0


@pytest.mark.slow
def test_a_plug_in_s_score_is_imported_only_on_trust(run, home, cli, forget):
    outcome = cli("eval", run)
    assert outcome.status == 2 and "--trust-code" in outcome.err and "my_ideas" not in sys.modules
    assert cli("eval", run, "detector.score=quantile", "eval.quantile_share=0.3", "--trust-code").status == 0
    forget()
    outcome = cli("predict", run, "image.png")
    assert outcome.status == 2 and "--trust-code" in outcome.err and "my_ideas" not in sys.modules
    shutil.rmtree(run / "features")
    line, table = (
        json.loads(cli("predict", run, "image.png", "--json", "--trust-code").out),
        np.load(run / "scores.npz"),
    )
    assert line["score"] == pytest.approx(table["quantile"][table["set"] == "noise"][0], rel=1e-2)
    forget()
    (home / "my_ideas.py").unlink()
    outcome = cli("predict", run, "image.png", "--trust-code")
    assert outcome.status == 2 and "cannot import 'my_ideas'" in outcome.err


def test_a_fit_follows_its_settings_and_a_misspelt_key_is_refused(run, cli):
    before = np.load(run / "scores.npz")["quantile"]
    assert cli("eval", run, "eval.quantile_share=0.1", "--trust-code").status == 0
    assert (np.load(run / "scores.npz")["quantile"] != before).all()
    for override, message in (
        ("eval.quantile_shar=0.1", "'quantile_share'"),
        ("eval.quantile_share=x", "number"),
    ):
        outcome = cli("eval", run, override, "--trust-code")
        assert outcome.status == 2 and message in outcome.err


@pytest.mark.slow
def test_a_finished_sweep_gets_one_more_score_from_a_file(data, home, cli, forget, monkeypatch):
    assert cli("sweep", data / "recipe.yaml", "output=runs", "--seeds", "0,1").status == 0
    words = "plugins=my_ideas.py", "eval.scores=[msp, quantile]", "detector.score=quantile"
    assert cli("eval", "runs", *words).status == 0
    forget()
    assert "quantile" in cli("report", "runs", "--score", "quantile").out
    monkeypatch.chdir(data)
    assert cli("predict", home / "runs/recipe/seed-1", home / "image.png", "--trust-code").status == 0


def test_a_plug_in_changes_no_recipe_that_does_not_use_it(data, home):
    before = toy_recipe(data).to_yaml()
    assert toy_recipe(data, *OWN).eval.quantile_share == 0.5
    assert toy_recipe(data).to_yaml() == before
    assert toy_recipe(data, "detector.score=quantile").eval.quantile_share == 0.5


def test_a_run_can_start_from_one_whose_plug_in_is_gone(data, run, home):
    (home / "my_ideas.py").unlink()
    assert fastood.fit(toy_recipe(data, "output=next", f"model.init={run}"))["accuracy"] > 0.9


def test_a_run_whose_code_was_no_plug_in_is_reported_and_predicts(data, home, cli, forget):
    class Plain(fastood.Method):
        name: str = "plain"

    fastood.register_method(Plain)
    fastood.register_score("first")(lambda outputs: outputs.logits[:, 0])
    fastood.fit(toy_recipe(data, "output=run", "method.name=plain", "eval.scores=first"))
    forget()
    assert "plain" in cli("report", "run").out and cli("predict", "run", "image.png").status == 0
    assert "'plugins=[my_module]'" in cli("eval", "run").err


def test_evaluate_fits_a_score_without_a_folder(data, run):
    network, recipe = fastood.Detector.load(run).classifier, toy_recipe(data, *OWN, "output=imported")
    metrics, saved = fastood.evaluate(network, recipe), fastood.evaluate(network, recipe, save=True)
    assert [row["auroc"] for row in metrics["rows"]] == pytest.approx([row["auroc"] for row in saved["rows"]])


@pytest.mark.parametrize(
    ("code", "override", "message"),
    [
        ("", "plugins=[absent]", "cannot import 'absent'"),
        ("", "plugins=[absent.py]", "absent.py does not exist"),
        ("", "plugins=[./my_ideas]", "neither a module's name nor"),
        ("import absent_library", "seed=0", "No module named 'absent_library'"),
        ("float('a')", "seed=0", "my_ideas.py, line 3: ValueError"),
        ("class M(fastood.Method): name = 'm'", "seed=0", "my_ideas.py, line 3: Pydantic"),
        ("fastood.register_score('f', settings={'f_k': (1, 5)})", "seed=0", "needs a type"),
        ("fastood.register_score('f')(lambda o: o.features @ o.head_weight)", "eval.scores=f", "line 3"),
        ("def broken(:", "seed=0", "line 3"),
        ("", "method.name=mine", "list its module under plugins"),
        ("@fastood.register_score('msp')\ndef f(o): pass", "seed=0", "The score 'msp' is already"),
        ("@fastood.register_score('label')\ndef f(o): pass", "seed=0", "a column of scores.npz"),
        ("@fastood.register_score('a+b')\ndef f(o): pass", "seed=0", "cannot be named 'a+b'"),
        ("@fastood.register_score\ndef f(o): pass", "seed=0", "takes the name first"),
        ("@fastood.register_score('f', needs='means')\ndef f(o): pass", "seed=0", "needs 'means'"),
        ("@fastood.register_score('f', settings={'knn_k': 3})\ndef f(o): pass", "seed=0", "Try f_knn_k"),
        (
            "@fastood.register_score('f', grid={'k': [1]})\ndef f(o): pass",
            "seed=0",
            "Add that to its settings",
        ),
        (
            "@fastood.register_score('f')\ndef f(o): return o.training.means",
            "eval.scores=[knn,f]",
            'needs="moments"',
        ),
        ("@fastood.register_score('f')\ndef f(o): return o.logits", "eval.scores=f", "one number for each"),
        ("@fastood.register_method\nclass M(fastood.Method): pass", "seed=0", "M has no name"),
        ("@fastood.register_method\nclass M(fastood.MixingMethod): name: str = 'erm'", "seed=0", "already"),
    ],
)
def test_a_fault_is_named_before_any_work(data, home, cli, code, override, message):
    (home / "my_ideas.py").write_text(f"import fastood\n\n{code}\n")
    outcome = cli("train", data / "recipe.yaml", "output=run", "plugins=my_ideas", override)
    assert outcome.status == 2 and message in outcome.err and not (home / "run").exists()


def test_a_fault_within_a_library_names_the_user_s_line_wherever_that_is_installed(home, monkeypatch):
    (home / "target/brittle-1.0.dist-info").mkdir(parents=True)
    (home / "target/brittle.py").write_text("raise RuntimeError('no')")
    (home / "my_ideas.py").write_text("\nimport brittle")
    monkeypatch.syspath_prepend(home / "target")
    with pytest.raises(InputError, match=r"my_ideas\.py, line 2: RuntimeError"):
        import_plugin("my_ideas")


def test_a_score_that_writes_into_its_outputs_spoils_no_other(trained, home, cli):
    @fastood.register_score("rude", needs=["moments", "bank", "perturbation"])
    def rude(outputs):
        known = outputs.training
        given = outputs.features, outputs.logits, outputs.head_weight, outputs.head_bias
        for each in (*given, outputs.perturbed_logits, known.means, known.covariance, known.bank):
            each.zero_()
        return (outputs.features @ known.bank.T).sum(1)

    run, tables = shutil.copytree(trained, home / "run"), []
    for first in ("", "rude,"):
        assert cli("eval", run, f"eval.scores=[{first} energy, odin, cos, mahalanobis, knn]").status == 0
        tables.append(dict(np.load(run / "scores.npz")))
    assert all(np.array_equal(values, tables[1][name]) for name, values in tables[0].items())
    assert np.array_equal(tables[0]["energy"], np.load(trained / "scores.npz")["energy"])


def test_a_fit_that_draws_gives_the_same_each_time(trained, home, cli):
    def fit(training):
        return {"shift": torch.rand(()) + np.random.rand() + random.random()}

    fastood.register_score("drawn", fit=fit)(lambda outputs: outputs.logits[:, 0] + outputs.fitted["shift"])
    run, values = shutil.copytree(trained, home / "run"), []
    for _ in range(2):
        assert cli("eval", run, "eval.scores=drawn").status == 0
        values.append(np.load(run / "scores.npz")["drawn"])
    assert np.array_equal(*values)


def test_a_loss_that_warms_up_draws_and_keeps_a_queue_resumes_exactly(data, home, cli, monkeypatch):
    command = "train", data / "recipe.yaml", "plugins=my_ideas", "method.name=warming", "optim.accumulate=2"
    assert cli(*command, "output=whole").status == 0
    take_step = Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "_take_step", signalled)
    assert cli(*command, "output=broken").status == 143
    outcome = cli(*command, "output=broken")
    assert outcome.status == 0 and "has changed" not in outcome.err
    assert_same_weights(home / "whole", home / "broken")
    assert len(load_file(home / "broken/method.safetensors")["queue"]) == 40


def test_a_file_that_an_installed_module_hides_is_named(data, home, cli):
    (home / "statistics.py").touch()
    assert "Rename statistics.py" in cli("train", data / "recipe.yaml", "plugins=statistics").err


def test_views_of_one_kind_stay_apart(data, home):
    @fastood.register_method
    class Twice(fastood.MixingMethod):
        name: str = "twice"

        def views(self):
            return {
                self.mixed("same_class"): 1.0,
                self.mixed("same_class"): 2.0,
                self.mixed("any_class"): 3.0,
            }

    for method, names in (("twice", ["in_in", "in_in_2", "in_in_3"]), ("two_crops", ["clean", "clean_2"])):
        recipe = toy_recipe(data, "plugins=my_ideas", f"method.name={method}", f"output={method}")
        batch = next(fastood.Loader(recipe).epoch(0))
        first, second = (batch.views[name] for name in names[:2])
        assert list(batch.views) == names and batch.targets[first].equal(batch.targets[second])
        assert not batch.images[first].equal(batch.images[second])
    even = dict.fromkeys(["in_in", "in_in_2", "in_in_3"], torch.full((2, 4), 0.25))
    assert [each.item() for each in Twice().terms(even, even).values()] == pytest.approx(
        np.log(4) * np.arange(1, 4)
    )
    assert fastood.fit(recipe)["accuracy"] > 0.5
