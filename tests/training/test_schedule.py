import pytest

from fastood.recipe.training import OptimSettings
from fastood.training.schedule import learning_rate


def test_schedules():
    assert [learning_rate(OptimSettings(lr=1), step, 100) for step in (0, 59, 60, 80)] == pytest.approx(
        [1, 1, 0.1, 0.01]
    )
    cosine = OptimSettings(lr=1, schedule="cosine", warmup=0.2)
    assert [learning_rate(cosine, step, 100) for step in (0, 19, 60, 100)] == pytest.approx([0.05, 1, 0.5, 0])
    linear = OptimSettings(lr=1, schedule="linear", warmup=0.2)
    assert [learning_rate(linear, step, 100) for step in (9, 20, 40, 99)] == pytest.approx(
        [0.5, 1, 0.75, 1 / 80]
    )
