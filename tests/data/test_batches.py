import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import fastood
from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from fastood.data import sources
from fastood.data.feed import feed
from fastood.data.plan import centred_plan
from fastood.kernels.mixer import Mixer
from fastood.methods.registry import METHODS
from tests import oracle
from tests.support import KNOWN, LEVELS, PATHS, coloured_images, random_images, toy_recipe, write_images

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
JITTER = "data.augment.brightness=0.3", "data.augment.saturation=0.5"


@pytest.fixture(scope="module")
def jpeg_train(tmp_path_factory):
    path = tmp_path_factory.mktemp("jpeg") / "train.beton"
    return write_images(path, *coloured_images(PATHS, 30, 1), PATHS, LEVELS, jpeg=95)


def decoding_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("fastood-decode")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
def test_batches_are_the_oracle_s_reading_of_the_plan(data, method, device):
    recipe = toy_recipe(data, f"method.name={method}", "optim.batch_size=37", *JITTER)
    loader = fastood.Loader(recipe, device=device)
    batches = list(loader.epoch(2))
    pixels = coloured_images(PATHS, 30, 1)[0], random_images(50, 3)
    rows = loader._batches.sampler.plan(2).rows
    images, targets = oracle.mix(rows, pixels, (10, 10), recipe.data.mean, recipe.data.std, 4)
    assert loader.classes == KNOWN and len(loader) == len(batches) == 3
    torch.testing.assert_close(
        torch.cat([batch.images for batch in batches]).cpu(), images, atol=2e-5, rtol=0
    )
    torch.testing.assert_close(torch.cat([batch.targets for batch in batches]).cpu(), targets)


def test_a_kept_piece_of_a_batch_is_never_overwritten(data):
    loader = fastood.Loader(toy_recipe(data))
    kept = [(batch.images[3].numpy(), batch.images[3].clone()) for batch in loader.epoch(0)]
    for _ in loader.epoch(1):
        pass
    assert all(np.array_equal(piece, copy) for piece, copy in kept)


def test_a_target_names_the_class_that_the_image_shows(data):
    loader = fastood.Loader(toy_recipe(data, "data.mean=0", "data.std=1", "data.augment.pad=0"))
    colours = torch.tensor([[220, 40, 40], [40, 220, 40], [40, 40, 220], [220, 220, 220]]) / 255
    for batch in loader.epoch(0):
        torch.testing.assert_close(batch.images.mean((2, 3)), batch.targets @ colours, atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("method", "views"),
    [
        ("intra_mixup", {"in_in": slice(0, 16)}),
        ("oe", {"clean": slice(0, 16), "outlier": slice(16, 48)}),
        ("ternary_mixoe", {"clean": slice(0, 16), "in_out": slice(16, 32), "in_in": slice(32, 48)}),
    ],
)
def test_views(data, method, views):
    assert next(fastood.Loader(toy_recipe(data, f"method.name={method}")).epoch(0)).views == views


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("jpeg", [False, True])
def test_resident_and_streamed_give_identical_batches(data, jpeg_train, jpeg, device):
    settings = ["method.name=ternary_mixoe", "optim.batch_size=7", *JITTER] + [
        f"data.train={jpeg_train}"
    ] * jpeg
    resident, streamed = (
        fastood.Loader(toy_recipe(data, *settings, f"data.source={source}"), device)
        for source in ("resident", "streamed")
    )
    for epoch in range(2):
        for ours, theirs in zip(list(resident.epoch(epoch)), list(streamed.epoch(epoch)), strict=True):
            assert ours.images.equal(theirs.images) and ours.targets.equal(theirs.targets)


def test_jpeg_pixels_are_close_to_the_originals(tmp_path):
    ramp = np.broadcast_to(np.arange(0, 240, 6)[:, None, None] * [1, 0.5, 0.2], (3, 40, 24, 3)).astype(
        np.uint8
    )
    beton = Beton(write_images(tmp_path / "ramp.beton", ramp, jpeg=95))
    decoder(beton)(np.array([2, 0, 2]), decoded := np.empty(ramp.shape, np.uint8))
    assert np.abs(decoded.astype(int) - ramp).max() <= 6


@pytest.mark.parametrize(("partners", "most"), [("batch", 96), ("independent", 2 * 96 - 1)])
def test_each_distinct_image_of_a_step_is_decoded_once(data, partners, most):
    settings = "method.name=intra_mixup", f"method.partners={partners}", "data.source=streamed"
    loader, requests = fastood.Loader(toy_recipe(data, *settings)), []
    source = loader._batches.sources[0]
    decode = source._decode
    source._decode = lambda indices, out: (requests.append(indices), decode(indices, out))
    list(loader.epoch(0))
    assert all(len(set(indices)) == len(indices) for indices in requests)
    assert 96 <= sum(map(len, requests)) <= most


def test_auto_chooses_for_each_set_and_says_so(data, monkeypatch, capsys):
    monkeypatch.setattr(sources, "free_memory", lambda device: 100_000)
    fastood.Loader(toy_recipe(data, "method.name=oe"))
    said = capsys.readouterr().err
    assert "train.beton is streamed" in said and "outliers.beton is resident" in said
    monkeypatch.setattr(sources, "free_memory", lambda device: 10_000)
    with pytest.raises(fastood.InputError, match="cannot be resident"):
        fastood.Loader(toy_recipe(data, "data.source=resident"))


def test_leaving_an_epoch_early_leaks_no_thread(data, jpeg_train):
    loader = fastood.Loader(toy_recipe(data, f"data.train={jpeg_train}", "data.source=streamed"))
    for epoch in range(5):
        for _ in loader.epoch(epoch):
            assert decoding_threads()
            break
    assert not decoding_threads()


def test_a_decoding_error_reaches_the_consumer(data):
    loader = fastood.Loader(toy_recipe(data, "data.source=streamed"))
    loader._batches.sources[0]._decode = lambda indices, out: 1 / 0
    with pytest.raises(ZeroDivisionError):
        next(loader.epoch(0))
    assert not decoding_threads()


@pytest.mark.parametrize("index", [-1, 50])
@pytest.mark.parametrize("kind", [sources.Resident, sources.Streamed])
def test_an_index_out_of_range_never_reaches_compiled_code(data, kind, index):
    source = kind(Beton(data / "outliers.beton"), CPU)
    plan = centred_plan(np.array([0, index]), np.array([[0, 0, 12, 12]] * 2), (12, 12), 2)
    with pytest.raises(IndexError):
        next(feed(plan, [source], Mixer((12, 12), [0] * 3, [1] * 3, 1, False, CPU)))


@pytest.mark.slow
def test_ffcv_leaves_the_threads_alone_and_two_jpeg_streams_run_under_workqueue(data, jpeg_train):
    script = f"""
import os
os.environ.update(NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="3")
import sys, fastood, numba, torch
torch.set_num_threads(3)
overrides = ["method.name=oe", "data.source=streamed"]
list(fastood.Loader(fastood.Recipe.from_yaml({str(data / "recipe.yaml")!r}, overrides)).epoch(0))
print("ffcv" in sys.modules)
overrides += ["data.train={jpeg_train}", "data.outliers={jpeg_train}"]
loader = fastood.Loader(fastood.Recipe.from_yaml({str(data / "recipe.yaml")!r}, overrides))
print(sum(1 for epoch in range(20) for _ in loader.epoch(epoch)))
print(torch.get_num_threads(), numba.get_num_threads())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["False", "120", "3", "3"], done.stderr


@pytest.mark.slow
def test_numba_s_openmp_layer_leaves_torch_s_thread_count_alone(data):
    script = """
import sys, fastood, torch
torch.set_num_threads(1)
torch.ones(10**6).sum()
next(fastood.Loader(fastood.Recipe.from_yaml(sys.argv[1])).epoch(0))
print(torch.get_num_threads())
"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "omp", "NUMBA_NUM_THREADS": "3"}
    command = [sys.executable, "-c", script, data / "recipe.yaml"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "1", done.stderr
