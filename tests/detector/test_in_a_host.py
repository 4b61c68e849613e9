"""A detector inside another program, with its buffers, threads, forks and limits."""

import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import fastood
from fastood.evaluation.reevaluate import evaluate_runs
from tests.support import PATHS, ROOT, coloured_images, random_images

FRAMES = coloured_images(PATHS[:3], 1, 0)[0]


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    run = shutil.copytree(trained, tmp_path_factory.mktemp("host") / "run")
    gates = ["detector.score=energy_knn", "detector.domain_score=early_knn", "eval.scores=[odin, vim]"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastood.evaluation.finish.write_run_page", lambda folder: None)
        list(evaluate_runs(run, gates, False))
    return run


@pytest.fixture(scope="module")
def detector(run):
    return fastood.Detector.load(run, "cpu")


def in_new_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("suffix", ["tiff", "png"])
def test_each_page_of_a_file_gets_its_own_answer(detector, tmp_path, suffix):
    first, *others = map(Image.fromarray, FRAMES)
    first.save(path := tmp_path / f"pages.{suffix}", save_all=True, append_images=others)
    expected = detector.predict(FRAMES)
    with Image.open(path) as file:
        assert detector.predict(ImageSequence.Iterator(file)) == expected
    assert len({each["score"] for each in expected}) == 3


def test_a_page_is_shown_by_its_tags_as_a_file_is(detector, tmp_path):
    deep = Image.fromarray(random_images(1, 3, 30, 20)[0, ..., 0].astype(np.uint16) * 16)
    deep.save(path := tmp_path / "deep.tiff", tiffinfo={274: 6, 281: 4095})  # Turned, and of 12 bits.
    with Image.open(path) as file:
        assert (
            detector.predict(ImageSequence.Iterator(file))[0]["score"] == detector.predict(path)[0]["score"]
        )


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    "view", [np.asarray, torch.from_numpy, lambda buffer: buffer[None], lambda buffer: [buffer]]
)
def test_each_frame_of_a_camera_s_buffer_gets_its_own_answer(detector, view, channels):
    frames = random_images(3, 5)[..., [0, 1, 2, 0][:channels]]
    buffer = np.empty(frames.shape[1:], np.uint8)

    def camera():
        for frame in frames:
            buffer[:] = frame
            yield view(buffer)

    assert detector.predict(camera()) == detector.predict(frames)


def test_a_broken_image_of_an_iterator_keeps_its_place(detector, tmp_path):
    Image.fromarray(random_images(1, 2, 64, 64)[0]).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:2000])
    with Image.open(path) as cut:
        answers = detector.predict(iter([FRAMES[0], cut, b"broken", FRAMES[1]]), skip_bad=True)
    assert ["error" in each for each in answers] == [False, True, True, False]
    assert answers[::3] == detector.predict(FRAMES[:2])
    with Image.open(path) as cut, pytest.raises(fastood.InputError, match="image 1"):
        detector.predict(iter([FRAMES[0], cut]))


def test_threads_that_are_in_the_network_together_get_their_own_answers(run, monkeypatch):
    detector, batches = fastood.Detector.load(run, "cpu"), [FRAMES[:1], FRAMES[1:]]
    monkeypatch.setattr("fastood.detector.workers.own_cores", lambda: 2 * torch.get_num_threads())
    expected, both = [detector.predict(each) for each in batches], threading.Barrier(2, timeout=60)

    def meet(*_):
        both.wait()

    backbone = detector.single_pass.network.backbone
    backbone.register_forward_pre_hook(meet), backbone.register_forward_hook(meet)
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(detector.predict, batches)) == expected


def test_the_caller_s_modes_change_no_answer(detector):
    expected = detector.predict(FRAMES)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert detector.predict(FRAMES) == expected


def test_a_quota_is_kept_and_the_host_s_thread_counts_stay(run, monkeypatch):
    def counts():
        return torch.get_num_threads(), in_new_thread(torch.get_num_threads)

    before, seen = torch.get_num_threads(), []
    monkeypatch.setattr("fastood.system.host.cpu_count", lambda only_physical_cores: 2)
    torch.set_num_threads(5)
    try:
        detector = fastood.Detector.load(run, "cpu")
        detector.single_pass.network.backbone.register_forward_hook(lambda *_: seen.append(counts()))
        detector.predict(FRAMES)
        assert seen == [(2, 5)] and counts() == (5, 5)
    finally:
        torch.set_num_threads(before)


def test_a_score_may_ask_another_detector(trained, detector, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.detector.workers.own_cores", lambda: 1)

    @fastood.register_score("asking")
    def asking(outputs):
        return 0 * outputs.logits[:, 0] + detector.predict(FRAMES[0])[0]["score"]

    run = shutil.copytree(trained, tmp_path / "run")
    assert cli("eval", run, "eval.scores=asking").status == 0
    found = fastood.Detector.load(run, "cpu").score(FRAMES)["asking"]
    assert found.tolist() == [detector.predict(FRAMES[0])[0]["score"]] * 3


def test_a_pickled_detector_answers_alike_without_its_folder(run, tmp_path):
    detector = fastood.Detector.load(shutil.copytree(run, tmp_path / "run"))
    answers, scores = detector.predict(FRAMES), detector.score(FRAMES)
    content, generator = pickle.dumps(detector), torch.get_rng_state()
    shutil.rmtree(tmp_path / "run")
    copy = pickle.loads(content)
    assert copy.predict(FRAMES) == answers and copy.thresholds == detector.thresholds
    np.testing.assert_equal(copy.score(FRAMES), scores)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.slow
def test_a_detector_with_a_hub_s_backbone_can_be_shared_and_pickled():
    detector = fastood.Detector.load(ROOT / "tests/fixtures/v2/built-run")
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(detector.predict, 4 * list(FRAMES)))
    assert found == 4 * list(map(detector.predict, FRAMES))
    answers = detector.predict(FRAMES)
    assert pickle.loads(pickle.dumps(detector)).predict(FRAMES) == answers


def test_a_copy_imports_the_plug_ins_that_were_trusted(trained, cli, tmp_path, registries):
    run = shutil.copytree(trained, tmp_path / "run")
    assert cli("eval", run, "plugins=tests.plugin", "detector.score=quantile").status == 0
    registries()
    detector = fastood.Detector.load(run, trust_code=True)
    answers, content = detector.predict(FRAMES), pickle.dumps(detector)
    registries()
    assert pickle.loads(content).predict(FRAMES) == answers


FORKING = """
import multiprocessing, sys, numpy as np, torch, fastood
import fastood.detector.workers

fastood.detector.workers.own_cores = lambda: 2  # On any machine, so that there are helpers to lose.
torch.set_num_threads(2)
frames = np.random.default_rng(0).integers(256, size=(200, 12, 12, 3), dtype=np.uint8)
detector = fastood.Detector.load(sys.argv[1], "cpu")

def inherited(frames):
    return detector.predict(frames)

def loaded_again(frames):
    return fastood.Detector.load(sys.argv[1], "cpu").predict(frames)

def after_a_fork(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work, [frames]).get(120)

first = after_a_fork(inherited)
print(first == detector.predict(frames))
torch.rand(512, 512).exp() @ torch.rand(512, 512)  # The host computes too.
print(*(after_a_fork(work) == first for work in (inherited, loaded_again, detector.predict)))
"""


@pytest.mark.slow
def test_predicting_after_a_fork(run):
    done = subprocess.run([sys.executable, "-c", FORKING, run], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 4, done.stderr


def test_dir_shows_the_interface():
    assert [name for name in dir(fastood) if not name.startswith("_")] == sorted(fastood.__all__)
