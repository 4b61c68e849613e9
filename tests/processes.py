"""Training in a child process that starts at once, for tests that kill it."""

import multiprocessing
import os
import sys
import time

from torch import nn

from fastood.cli import main
from fastood.models.backbones import small_cnn

# The server imports these once and has run no OpenMP code, so its forks are quick and safe.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["fastood.training.fit", "torch._dynamo"])


def with_dropout(classes):
    return nn.Sequential(small_cnn(), nn.Dropout(0.3), nn.Linear(64, classes))


def _run(arguments, slow_saves):
    if slow_saves:  # Widens the moment between a file's writing and its renaming.
        os.fsync = lambda descriptor: time.sleep(0.05)
    sys.argv = ["fastood", *arguments]
    main()


def start(*arguments, slow_saves=False):
    process = CONTEXT.Process(target=_run, args=([str(each) for each in arguments], slow_saves))
    process.start()
    return process


def wait_for(condition, process):
    """Until `condition` holds or the process has ended."""
    deadline = time.monotonic() + 200
    while process.is_alive() and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
