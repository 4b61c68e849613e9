import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from fastood.kernels import rows as col
from fastood.kernels.mixer import Mixer
from fastood.kernels.pack import pack_bytes, pack_table
from tests import oracle
from tests.support import ROOT, packed, random_images, shaped_images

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


def resizing_case(seed, shape, jitter, most, count=12):
    """Images of mixed shapes; windows that are enlarged or shrunk, and cropped again; all turns."""
    random, (rows, _) = np.random.default_rng(seed), random_case(seed, (1, 1), shape, 3, jitter, count)
    sources = shaped_images(5, seed, 1, most), shaped_images(3, seed + 1, 1, most)
    for draw in (row[start:] for row in rows for start in (col.ANCHOR, col.PARTNER)):
        draw[col.FLIP] = random.integers(8 if shape[0] == shape[1] else 4)
        whole = np.array(sources[draw[col.SOURCE]][draw[col.INDEX]].shape[:2])
        if kind := random.integers(4):
            window = random.integers(1, whole + 1)
            draw[col.WINDOW] = window @ [col.PAIR, 1]
            draw[col.WINDOW_CORNER] = random.integers(whole - window + 1) @ [col.PAIR, 1]
            draw[[col.RESIZED_HEIGHT, col.RESIZED_WIDTH]] = random.integers(1, 2 * max(shape), 2)
        if kind == 1:
            draw[[col.RESIZED_HEIGHT, col.RESIZED_WIDTH, col.TOP, col.LEFT]] = *shape, 0, 0
    return rows, sources


def reflecting_case(seed, shape):
    """With corners such as the sampler draws, for the largest pad that it allows."""
    random, (rows, sources) = np.random.default_rng(seed), resizing_case(seed, shape, False, 40)
    for draw in (row[start:] for row in rows for start in (col.ANCHOR, col.PARTNER)):
        stored, pad = sources[draw[col.SOURCE]][draw[col.INDEX]].shape[:2], (min(shape) - 1) // 2
        seen = draw[[col.RESIZED_HEIGHT, col.RESIZED_WIDTH]] if draw[col.WINDOW] else np.array(stored)
        slack = seen + 2 * pad - shape
        draw[[col.TOP, col.LEFT]] = np.minimum(slack, 0) + random.integers(abs(slack) + 1) - pad
        draw[col.FLIP] |= col.REFLECTED
    return rows, sources


def levels_off(launch, device, shape, jitter, rows, sources, filter="bilinear"):
    mixer = Mixer(shape, (0,) * 3, (1,) * 3, 3, jitter, torch.device(device), bicubic=filter == "bicubic")
    images, _ = launch(
        mixer, torch.from_numpy(rows).to(device), *(packed(each).to(device) for each in sources)
    )
    expected = oracle.mix(rows, sources, shape, (0,) * 3, (1,) * 3, 3, filter)[0]
    return 255 * (images.cpu().permute(0, 3, 1, 2) - expected).abs()


def check(launch, device, seed, stored, shape, classes, jitter):
    rows, sources = random_case(seed, stored, shape, classes, jitter)
    mixer = Mixer(shape, MEAN, STD, classes, jitter, torch.device(device), resizes=False)
    images, targets = launch(
        mixer, torch.from_numpy(rows).to(device), *(packed(each).to(device) for each in sources)
    )
    expected_images, expected_targets = oracle.mix(rows, sources, shape, MEAN, STD, classes)
    torch.testing.assert_close(images.cpu().permute(0, 3, 1, 2), expected_images, atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(targets.cpu(), expected_targets, atol=1e-6, rtol=0)


def check_boxes(device):
    """Boxes that cover whole tiles, end on a tile's edge, and end one pixel to either side of it."""
    shape = 10, 132
    rows, sources = random_case(0, shape, shape, 3, False, count=4)
    rows[:, col.BOX_TOP :] = [[0, 10, 0, 132], [4, 8, 64, 128], [5, 7, 65, 127], [3, 9, 63, 129]]
    assert levels_off(Mixer.with_triton, device, shape, False, rows, sources).max() < 0.01


def check_triton(device):
    for seed, case in enumerate(SHAPES):
        for jitter in (False, True):
            check(Mixer.with_triton, device, seed, *case, jitter)
    check_boxes(device)
    for seed, (shape, jitter) in enumerate([((16, 16), False), ((9, 21), False), ((12, 12), True)]):
        off = levels_off(Mixer.with_triton, device, shape, jitter, *resizing_case(seed, shape, jitter, 40))
        # Jitter can double a level, twice.
        assert off.max() < (8.01 if jitter else 2.01) and off.mean() < 0.05
    off = levels_off(Mixer.with_triton, device, (12, 12), False, *reflecting_case(0, (12, 12)))
    assert off.max() < 2.01 and off.mean() < 0.05
    case = resizing_case(1, (9, 11), False, 24, count=8)
    off = levels_off(Mixer.with_triton, device, (9, 11), False, *case, "bicubic")
    assert off.max() < 2.01 and off.mean() < 0.05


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


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
def test_numba_resizes_to_pillow_s_very_levels(filter):
    random = np.random.default_rng(0)
    for seed in range(60):
        shape, jitter = tuple(random.integers(1, 40, 2).tolist()), seed % 3 == 0
        shape = (shape[0], shape[0]) if seed % 2 else shape
        case = resizing_case(seed, shape, jitter, most=(6, 60, 300, 60)[seed % 4])
        assert levels_off(Mixer.with_numba, "cpu", shape, jitter, *case, filter).max() < 0.01


def test_numba_reflects_as_torchvision_pads():
    for seed, shape in enumerate([(12, 12), (5, 30), (33, 33), (1, 1), (20, 9)] * 4):
        assert levels_off(Mixer.with_numba, "cpu", shape, False, *reflecting_case(seed, shape)).max() < 0.01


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
    table = torch.from_numpy(pack_table(shapes := np.full((3000, 2), 512)))
    pixels = torch.zeros(pack_bytes(shapes), dtype=torch.uint8, device="cuda")
    pixels[: len(table)], pixels[-512 * 512 * 3 :] = table.cuda(), 255
    rows = torch.zeros((1, col.ROW), dtype=torch.int32, device="cuda")
    rows[0, col.PARTNER + col.INDEX] = 2999
    images, _ = Mixer((8, 8), (0, 0, 0), (1, 1, 1), 2, False, pixels.device)(rows, pixels, pixels)
    torch.testing.assert_close(images, torch.ones_like(images))


@pytest.mark.slow
@pytest.mark.parametrize(("jitter", "reach"), [(False, 0), (False, 1), (False, 2), (True, 0), (True, 1)])
def test_triton_compiles_for_sm_90(jitter, reach):
    from benchmarks.instructions import compiled

    assert compiled(jitter, reach).asm["cubin"].startswith(b"\x7fELF")


def test_output_is_channels_last_and_same_class_targets_are_exact():
    rows, sources = random_case(0, (8, 8), (8, 8), 5, False)
    rows[:, [col.ANCHOR + col.LABEL, col.PARTNER + col.LABEL]] = 3
    mixer = Mixer((8, 8), MEAN, STD, 5, False, torch.device("cpu"))
    images, targets = mixer(torch.from_numpy(rows), *map(packed, sources))
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert targets.tolist() == [[0, 0, 0, 1, 0]] * len(rows)
