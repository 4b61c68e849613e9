import shutil

import pytest
from torch import nn

from fastood.methods.registry import METHODS
from fastood.models.classifier import Classifier
from fastood.runs.folder import Run
from fastood.runs.start import open_splits
from fastood.system.ranks import Ranks
from fastood.training.batch_norm import needs_sync
from fastood.training.fit import _with_sync_batch_norm
from tests.support import toy_recipe


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ACCELERATE_USE_FSDP", "true", "use FSDP"),
        ("ACCELERATE_USE_DEEPSPEED", "True", "use DeepSpeed"),
        ("ACCELERATE_MIXED_PRECISION", "fp16", "set to fp16"),
        ("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4", "optim.accumulate=4"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(
    data, cli, tmp_path, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "ranks", "norm", "synced"),
    [
        ("ternary_mixoe", 8, nn.BatchNorm2d(3), True),
        ("ternary_mixoe", 8, nn.GroupNorm(1, 3), False),
        ("ternary_mixoe", 2, nn.BatchNorm2d(3), False),
        ("oe", 8, nn.BatchNorm2d(3), True),
        ("oe", 4, nn.BatchNorm2d(3), False),
        ("erm", 1, nn.BatchNorm2d(3), False),
    ],
)
def test_batch_norm_is_synchronised_for_a_small_share(method, ranks, norm, synced):
    assert needs_sync(Classifier(norm, nn.Linear(3, 2)), METHODS[method](), 20, ranks) is synced


@pytest.mark.parametrize(
    ("began", "processes", "overrides", "synced"),
    [
        (False, 8, [], False),
        (False, 1, [], True),
        (True, 8, [], True),
        (True, 8, ["runtime.sync_batch_norm=false"], False),
    ],
)
def test_a_run_keeps_its_batch_norm_unless_its_share_shrinks_or_it_is_told(
    data, trained, tmp_path, monkeypatch, began, processes, overrides, synced
):
    run = Run(shutil.copytree(trained, tmp_path / "run"))
    run.recipe_file.write_text(run.recipe([f"runtime.sync_batch_norm={began}"]).to_yaml())
    run.update_record(hardware={"processes": processes})
    monkeypatch.setattr(Ranks, "on_first", lambda _, work: work())
    recipe = toy_recipe(data, f"output={run.folder}", *overrides)
    classifier = Classifier(nn.BatchNorm2d(3), nn.Linear(3, 2))
    settled = _with_sync_batch_norm(recipe, open_splits(recipe), classifier, Ranks(0, 8))
    assert settled.runtime.sync_batch_norm is synced
