"""The benchmarks still run against today's code. Nothing here is timed."""

from importlib import import_module

import pytest

from benchmarks.__main__ import GROUPS
from benchmarks.inputs import Inputs


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_fastood_s_side_of_each_contest_does_its_work(tmp_path, group):
    images = []
    for contest in import_module(f"benchmarks.{group}").contests(Inputs(tmp_path, None, None, False, True)):
        with contest.ours() as offered:
            images.append((offered[0] if isinstance(offered, tuple) else offered)())
    assert images and min(images) >= 8
