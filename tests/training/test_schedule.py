import pytest
import torch

from fastood.recipe.training import OptimSettings


def test_schedules():
    assert [OptimSettings(lr=1).learning_rate(step, 100) for step in (0, 59, 60, 80)] == pytest.approx(
        [1, 1, 0.1, 0.01]
    )
    cosine = OptimSettings(lr=1, schedule="cosine", warmup=0.2)
    assert [cosine.learning_rate(step, 100) for step in (0, 19, 60, 100)] == pytest.approx([0.05, 1, 0.5, 0])
    linear = OptimSettings(lr=1, schedule="linear", warmup=0.2)
    assert [linear.learning_rate(step, 100) for step in (9, 20, 40, 99)] == pytest.approx(
        [0.5, 1, 0.75, 1 / 80]
    )


def test_a_final_rate_is_that_of_torch_s_cosine():
    sgd = torch.optim.SGD([torch.zeros(1)], 0.5)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 20, eta_min=0.01)
    for step in range(20):
        ours = OptimSettings(lr=0.5, final_lr=0.01, schedule="cosine").learning_rate(step, 20)
        assert ours == pytest.approx(theirs.get_last_lr()[0])
        sgd.step()
        theirs.step()


def test_steps_fall_no_lower_than_the_final_rate():
    assert OptimSettings(lr=1, final_lr=0.05).learning_rate(90, 100) == 0.05
