"""A trial of the scores on made-up features, so that a fault shows before training and not after it."""

import re
from collections.abc import Iterable

import torch
from torch import nn

from fastood.scores.registry import needs_statistics, parts_of
from fastood.scores.scorer import LabelledFeatures, Scorer
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics
from fastood.system.errors import InputError
from fastood.system.terminal import note
from fastood.system.user_code import located

TRAINING_ROWS = 256
TEST_ROWS = 7
# In torch's words: faults of shape, type or place, which real features would meet too.
CERTAIN = re.compile("cannot be multiplied|must match the size|dtype|scalar type|same device")


def try_scores(names: Iterable[str], head: nn.Linear, settings: EvalSettings, device: torch.device) -> None:
    scorer, classes = Scorer(names, head, settings, device), head.out_features
    labels = torch.arange(max(TRAINING_ROWS, 2 * classes)) % classes
    features = torch.rand(len(labels), head.in_features, generator=torch.Generator().manual_seed(0))
    if needs_statistics(scorer.names):
        scorer.statistics = Statistics.gather([features], labels, classes, 0, device)
    made_up = dict.fromkeys(["features", "perturbed_features", "early_features"], features)
    try:
        with torch.random.fork_rng(devices=[]):
            for name, score in parts_of(scorer.names).items():
                if score.fit:
                    scorer.fit(name, LabelledFeatures(len(labels), lambda: [(made_up, labels)]), 0)
            scorer(dict.fromkeys(made_up, features[:TEST_ROWS]))
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        if CERTAIN.search(str(error)):
            raise InputError(f"A score fails on any features. {located(error)}") from None
        note(f"Warning: a score failed on made-up features, and may after training too. {located(error)}")
