"""The photographs of one object, and their near duplicates, stay on one side."""

import numpy as np
import pytest

from fastood.data.setting_aside import set_groups_aside


def test_groups_of_any_size_stay_whole_and_every_class_keeps_most_of_its_images():
    random, shares = np.random.default_rng(0), []
    for _ in range(200):
        groups = np.repeat(np.arange(40), random.integers(1, 8, 40))
        labels = np.where(random.random(len(groups)) < 0.1, random.integers(3, size=len(groups)), groups % 3)
        classes = [np.flatnonzero(labels == label) for label in range(3)]
        aside = set_groups_aside(classes, np.searchsorted(groups, groups), 0.2, random)
        assert not set(groups[aside]) & set(groups[~aside])
        assert all(0 < aside[members].mean() <= 0.5 for members in classes)
        shares.append(aside.mean())
    assert np.mean(shares) == pytest.approx(0.2, abs=0.02)
