from contextlib import closing

import numpy as np
import pytest
from accelerate.tracking import GeneralTracker
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastood
from fastood.training.launch import start_accelerator
from fastood.training.trackers import Trackers
from tests.support import toy_recipe

CALLS = []


class Notebook(GeneralTracker):
    name, requires_logging_directory, tracker = "notebook", False, None

    def store_init_configuration(self, values):
        CALLS.append(values)

    def log(self, values, step=None):
        CALLS.append((step, values))

    def finish(self):
        CALLS.append("finished")


def test_another_tracker_gets_the_settings_the_curves_and_the_results(data, tmp_path):
    trackers = f"runtime.trackers=[tensorboard, '{__name__}:Notebook']"
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}", trackers))
    settings, *logged, (_, results), last = CALLS
    assert (settings["optim.lr"], settings["method.name"], last) == (0.05, "erm", "finished")
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = {step: values["loss/total"] for step, values in logged if "loss/total" in values}
    assert losses == pytest.approx({event.step: event.value for event in board.Scalars("loss/total")})
    assert results["test/auroc/msp/id_vs_L1"] == metrics["rows"][0]["auroc"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wanb", "Did you mean 'wandb'?"),
        ("clearml", "pip install clearml"),
        ("builtins:dict", "GeneralTracker"),
    ],
)
def test_a_tracker_that_is_not_there_is_refused_before_any_work(data, cli, tmp_path, name, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", f"runtime.trackers={name}")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


def test_tensorboard_has_the_terms_rates_inputs_and_histograms(trained):
    board = EventAccumulator(str(trained / "tensorboard")).Reload()
    terms = [f"loss/{name}" for name in ("clean", "in_out", "in_in")]
    others = [
        "loss/total",
        "optim/lr",
        "validation/accuracy",
        "validation/loss",
        "validation/angular_margin",
        "speed/images_per_second",
        "speed/data_wait_share",
    ]
    assert {tag for tag in board.Tags()["scalars"] if not tag.startswith(("test/", "final/"))} == {
        *terms,
        *others,
    }
    last = {tag: board.Scalars(tag)[-1].value for tag in board.Tags()["scalars"]}
    assert last["loss/total"] == pytest.approx(sum(last[tag] for tag in terms))
    assert last["optim/lr"] == pytest.approx(0.0005) and last["validation/accuracy"] > 0.9
    assert 0 < last["speed/data_wait_share"] < 1
    assert [event.step for event in board.Scalars("validation/accuracy")] == list(range(6, 73, 6))
    assert board.Images("inputs")[0].height == 3 * 10 + 2 * 2
    assert board.Histograms("scores/msp/L2")[0].histogram_value.num == 35


@pytest.mark.parametrize("values", [[1.0, 1.0], [1 - 2e-16, 1.0], [3e17, 3e17]])
def test_scores_that_hardly_differ_have_a_histogram(data, tmp_path, values):
    table = {"set": np.repeat(["id", "L1", "L2", "noise", "dark"], 2), "msp": np.tile(values, 5)}
    with closing(Trackers(start_accelerator()[0], [], tmp_path)) as trackers:
        trackers.start(tmp_path, 0, {})
        trackers.score_histograms(table, ["msp"], 1)
    assert (
        sum(EventAccumulator(str(tmp_path)).Reload().Histograms("scores/msp/id")[0].histogram_value.bucket)
        == 2
    )
