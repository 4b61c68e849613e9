import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastood.kernels import rows as col
from fastood.kernels.mixer import Mixer
from tests import oracle
from tests.support import ROOT, random_images

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
# Stored size, output size, classes: odd sizes, lines below and above one vector, several bands and blocks.
SHAPES = [((32, 32), (32, 32), 10), ((9, 7), (5, 3), 2), ((50, 61), (45, 53), 1100), ((16, 20), (21, 17), 3)]


def random_case(seed, stored, shape, classes, jitter, count=12):
    random = np.random.default_rng(seed)
    sources = random_images(5, seed, *stored), random_images(3, seed + 1, *stored)
    rows = np.zeros((count, col.ROW), np.int32)
    for number, (row, floats) in enumerate(zip(rows, rows.view(np.float32), strict=True)):
        for draw in (col.ANCHOR, col.PARTNER):
            source = row[draw + col.SOURCE] = random.integers(2)
            row[draw + col.INDEX] = random.integers(len(sources[source]))
            row[draw + col.LABEL] = col.UNIFORM if source else random.integers(classes)
            reach = 40 if number == 0 else 5  # Now and then the crop misses the image altogether.
            row[draw + col.TOP], row[draw + col.LEFT] = random.integers(-reach, reach + 1, 2)
            row[draw + col.FLIP], row[draw + col.SATURATION_FIRST] = random.integers(2, size=2)
            floats[draw + col.BRIGHTNESS : draw + col.SATURATION + 1] = (
                random.uniform(0, 2, 2) if jitter else 1
            )
        floats[col.BLEND], floats[col.LAMBDA] = (1, random.random(), 1, 0)[number % 4], random.random()
        if number % 4 == 2:
            row[col.BOX_TOP :] = np.concatenate(
                [np.sort(random.integers(side + 1, size=2)) for side in shape]
            )
    return rows, sources


def check(launch, device, seed, stored, shape, classes, jitter):
    rows, sources = random_case(seed, stored, shape, classes, jitter)
    mixer = Mixer(shape, MEAN, STD, classes, jitter, torch.device(device))
    images, targets = launch(mixer, *(torch.from_numpy(each).to(device) for each in (rows, *sources)))
    expected_images, expected_targets = oracle.mix(rows, sources, shape, MEAN, STD, classes)
    torch.testing.assert_close(images.cpu().permute(0, 3, 1, 2), expected_images, atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(targets.cpu(), expected_targets, atol=1e-6, rtol=0)


def check_triton(device):
    for seed, case in enumerate(SHAPES):
        for jitter in (False, True):
            check(Mixer.with_triton, device, seed, *case, jitter)


@pytest.mark.parametrize("jitter", [False, True])
@pytest.mark.parametrize("case", SHAPES)
def test_numba_matches_the_oracle(case, jitter):
    for seed in range(5):
        check(Mixer.with_numba, "cpu", seed, *case, jitter)


def test_numba_matches_the_oracle_at_random_sizes():
    random = np.random.default_rng(0)
    for seed in range(40):
        stored, shape = (tuple(random.integers(low, 24, 2).tolist()) for low in (1, 1))
        check(Mixer.with_numba, "cpu", seed, stored, shape, 4, bool(seed % 2))


def test_a_line_longer_than_a_band():
    check(Mixer.with_numba, "cpu", 0, (3, 1100), (2, 1090), 2, True)


@pytest.mark.slow
def test_triton_matches_the_oracle_under_its_interpreter():
    # Triton reads the variable as it is imported, so this needs a process of its own.
    script = "from tests.kernels.test_kernels import check_triton; check_triton('cpu'); print('checked')"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "checked", done.stderr


@pytest.mark.cuda
def test_triton_matches_the_oracle_on_the_gpu():
    check_triton("cuda")


@pytest.mark.cuda
def test_triton_reaches_past_two_gibibytes():
    pixels = torch.zeros((3000, 512, 512, 3), dtype=torch.uint8, device="cuda")
    pixels[-1] = 255
    rows = torch.zeros((1, col.ROW), dtype=torch.int32, device="cuda")
    rows[0, col.PARTNER + col.INDEX] = 2999
    images, _ = Mixer((8, 8), (0, 0, 0), (1, 1, 1), 2, False, pixels.device)(rows, pixels, pixels)
    torch.testing.assert_close(images, torch.ones_like(images))


@pytest.mark.parametrize("jitter", [False, True])
def test_triton_compiles_for_sm_90(jitter):
    import triton
    from triton.backends.compiler import GPUTarget

    from fastood.kernels import cuda

    pointers = {"plan": "*i32", "known": "*u8", "outliers": "*u8"}
    pointers |= dict.fromkeys(["affine", "images", "targets"], "*fp32")
    constants = dict(
        zip(cuda.mix_rows.arg_names[6:], (512, 512, 448, 448, 79, jitter, cuda.BLOCK), strict=True)
    )
    source = triton.compiler.ASTSource(
        cuda.mix_rows, pointers | dict.fromkeys(constants, "constexpr"), constants
    )
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert kernel.asm["cubin"].startswith(b"\x7fELF")


def test_output_is_channels_last_and_same_class_targets_are_exact():
    rows, sources = random_case(0, (8, 8), (8, 8), 5, False)
    rows[:, [col.ANCHOR + col.LABEL, col.PARTNER + col.LABEL]] = 3
    mixer = Mixer((8, 8), MEAN, STD, 5, False, torch.device("cpu"))
    images, targets = mixer(*map(torch.from_numpy, (rows, *sources)))
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert targets.tolist() == [[0, 0, 0, 1, 0]] * len(rows)
