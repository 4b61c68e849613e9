"""What `fastood bench` says for given rates. Nothing here is timed."""

from itertools import cycle

import pytest
import torch

from fastood.training import bench


@pytest.mark.parametrize(
    ("source", "rates", "advice"),
    [
        ("resident", (9000, 100, 98), "The model limits this recipe: the loader alone is 90 times as fast."),
        (
            "streamed",
            (50, 100, 45),
            "The loader limits this recipe. The real step runs at 45% of the ceiling.",
        ),
        ("streamed", (300, 100, 80), "method.partners=batch"),
        ("resident", (300, 100, 80), "a larger optim.batch_size"),
    ],
)
def test_it_names_the_limit_and_writes_nothing(data, cli, monkeypatch, tmp_path, source, rates, advice):
    by_work = dict(zip(("loader_alone", "ceiling", "real_step"), rates, strict=True))

    def one_call(work, seconds):
        assert work() == 16
        return by_work.get(getattr(work, "__name__", ""), 1)

    monkeypatch.setattr(bench, "images_per_second", one_call)
    settings = f"output={tmp_path}/run", f"data.source={source}", "method.name=intra_mixup"
    outcome = cli("bench", data / "recipe.yaml", *settings)
    assert outcome.status == 0 and advice in outcome.out and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("precision", "rates", "advice"),
    [
        ("auto", (250, 200), "Set runtime.precision=fastest: the model's step is then 2.5 times as fast."),
        ("auto", (200, 300), "Set runtime.precision=fastest runtime.compile=true:"),
        ("fastest", (150,), "Set runtime.compile=true:"),
        ("auto", (105, 90), None),
    ],
)
@pytest.mark.cpu
def test_it_advises_a_precision_and_compiling_only_where_they_win(
    data, cli, monkeypatch, precision, rates, advice
):
    by_work, variants = {"loader_alone": 9000, "ceiling": 100, "real_step": 99}, cycle(rates)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(
        bench,
        "images_per_second",
        lambda work, _: by_work.get(getattr(work, "__name__", "")) or next(variants),
    )
    shown = cli("bench", data / "recipe.yaml", "runtime.compile=null", f"runtime.precision={precision}").out
    assert advice in shown if advice else "Set runtime" not in shown
