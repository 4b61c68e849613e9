import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fastood.data import sources
from fastood.evaluation import features as store
from fastood.scores import scorer


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("features"))


def test_chunks_and_blocks_change_no_score_and_no_logits_are_kept(run, cli, monkeypatch):
    def table():
        scores = "eval.scores=[energy, odin, knn, mahalanobis, quantile]"
        assert cli("eval", run, "plugins=tests.plugin", scores).status == 0
        return dict(np.load(run / "scores.npz"))

    whole = table()
    shutil.rmtree(run / "features")
    (run / "statistics.safetensors").unlink()
    monkeypatch.setattr(store, "CHUNK", 10)
    monkeypatch.setattr(scorer, "MAX_LOGITS", {"cpu": 12, "cuda": 12})
    for name, values in table().items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, whole[name], rtol=2e-2 if torch.cuda.is_available() else 1e-3)
        else:
            assert np.array_equal(values, whole[name])
    shapes = [each.shape for file in (run / "features").iterdir() for each in load_file(file).values()]
    assert {width for _, width in shapes} == {64, 16} and max(rows for rows, _ in shapes) == 10


@pytest.mark.parametrize(("source", "resident"), [("auto", False), ("streamed", False), ("resident", True)])
@pytest.mark.slow
def test_eval_honours_the_source(run, cli, monkeypatch, source, resident):
    served, serve = [], sources.Resident.serve
    monkeypatch.setattr(sources.Resident, "serve", lambda *given: (served.append(1), serve(*given))[1])
    assert cli("eval", run, f"data.source={source}").status == 0
    assert bool(served) == resident


def test_a_set_too_large_to_be_resident_is_streamed(run, cli, monkeypatch):
    monkeypatch.setattr(sources, "free_memory", lambda device: 100)
    outcome = cli("eval", run, "data.source=resident")
    assert outcome.status == 0 and "so it is streamed" in outcome.err
