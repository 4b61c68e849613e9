import pytest
from torch import nn

from fastood.methods import METHODS
from fastood.training.batch_norm import small_share_warning


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ACCELERATE_USE_FSDP", "true", "use FSDP"),
        ("ACCELERATE_USE_DEEPSPEED", "True", "use DeepSpeed"),
        ("ACCELERATE_MIXED_PRECISION", "fp16", "set to fp16"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(
    data, cli, tmp_path, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "ranks", "fewest"),
    [("ternary_mixoe", 8, 2), ("ternary_mixoe", 2, None), ("oe", 8, 6), ("oe", 4, None), ("erm", 1, None)],
)
def test_a_small_share_for_batch_norm_is_warned_of(method, ranks, fewest):
    views = METHODS[method]().views()
    warning = small_share_warning(nn.BatchNorm2d(3), views, 20, ranks)
    assert f"as few as {fewest} images" in warning if fewest else warning is None
    assert small_share_warning(nn.GroupNorm(1, 3), views, 20, ranks) is None
