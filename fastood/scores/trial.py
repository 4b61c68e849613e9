"""A trial of the scores on made-up features, so that a fault shows before training and not after it."""

import re
from collections.abc import Iterable

import torch
from torch import nn

from fastood.scores.registry import DOMAIN_KNN, EXTRA_ACTIVATIONS, KERNEL_SCORES
from fastood.scores.scorer import KnownImages, LabelledFeatures, MethodState, Scorer
from fastood.scores.settings import EvalSettings
from fastood.system.errors import InputError
from fastood.system.terminal import note
from fastood.system.user_code import located

TRAINING_ROWS = 256
TEST_ROWS = 7
# In torch's words: faults of shape, type or place, which real features would meet too.
CERTAIN = re.compile("cannot be multiplied|must match the size|dtype|scalar type|same device")


def try_scores(
    names: Iterable[str],
    head: nn.Linear,
    settings: EvalSettings,
    device: torch.device,
    method_state: MethodState | None,
) -> None:
    # These fits would take seconds, and no user's code has a part in them.
    if not (names := [name for name in names if name not in (*KERNEL_SCORES, DOMAIN_KNN)]):
        return
    scorer, classes = Scorer(names, head, settings, device, method_state), head.out_features
    labels = torch.arange(max(TRAINING_ROWS, 2 * classes)) % classes
    features = torch.rand(len(labels), head.in_features, generator=torch.Generator().manual_seed(0))
    made_up = dict.fromkeys(["features", "perturbed_features", "nudged_features"], features)
    made_up |= dict.fromkeys(EXTRA_ACTIVATIONS.values(), features)
    images = LabelledFeatures(len(labels), lambda: [(made_up, labels)])
    try:
        with torch.random.fork_rng(devices=[]):
            scorer.fit(KnownImages(images, images, 0)).score(dict.fromkeys(made_up, features[:TEST_ROWS]))
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        if CERTAIN.search(str(error)):
            raise InputError(f"A score fails on any features. {located(error)}") from None
        note(f"Warning: a score failed on made-up features, and may after training too. {located(error)}")
