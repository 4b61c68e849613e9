"""Times contestants in turns, each in a process of its own.

Apart, none inherits another's thread pools, allocator settings or ffcv's side effects. In turns, a machine
whose speed drifts slows all alike.
"""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

from fastood.system.terminal import note
from fastood.training.bench import images_per_second

# Sets itself up, and offers a function that does some work and returns the images done.
# It may offer a second one, which runs untimed before each round.
Work = Callable[[], int]
Contestant = Callable[[], AbstractContextManager[Work | tuple[Work, Callable[[], None]]]]

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch._dynamo", "torchvision", "fastood.training.bench"])
SETTLE_SECONDS = 0.15  # For the last contestant's workers to fill their queues and fall idle.


@dataclass(frozen=True)
class Contest:
    title: str
    ours: Contestant
    baselines: dict[str, Contestant]
    targets: dict[str, float] = field(default_factory=dict)  # The least ratio of ours to a baseline.
    seconds: float = 1.5  # Of a turn.
    warm_up: int = 3  # Calls.
    rounds: int | None = None  # For one whose turns take minutes.


def hold(contest: Contest, rounds: int, seconds: float) -> dict[str, Any]:
    """Each contestant's images a second in each round, and the ratios within the rounds."""
    note(f"Timing: {contest.title}")
    pipes, processes = {}, []
    try:
        for name, contestant in {"fastood": contest.ours, **contest.baselines}.items():
            pipes[name], theirs = CONTEXT.Pipe()
            processes.append(CONTEXT.Process(target=_serve, args=(contestant, contest.warm_up, theirs)))
            processes[-1].start()
            theirs.close()
            pipes[name].recv()
        rates: dict[str, list[float]] = {name: [] for name in pipes}
        for _ in range(contest.rounds or rounds):
            for name, pipe in pipes.items():
                rates[name].append(_take_turn(pipe, seconds))
    finally:
        for pipe in pipes.values():
            pipe.close()
        for process in processes:
            process.join(10)
            process.kill()
    ours = rates.pop("fastood")
    baselines = {
        name: {
            "rate": _summary(theirs),
            "ratio": _summary([a / b for a, b in zip(ours, theirs, strict=True)]),
            "target": contest.targets.get(name),
        }
        for name, theirs in rates.items()
    }
    return {"title": contest.title, "rate": _summary(ours), "baselines": baselines}


def _take_turn(pipe: Connection, seconds: float) -> float:
    time.sleep(min(SETTLE_SECONDS, seconds))
    pipe.send(seconds)
    return pipe.recv()


def _serve(contestant: Contestant, warm_up: int, pipe: Connection) -> None:
    multiprocessing.set_start_method("fork", force=True)  # Linux's default, for a DataLoader's workers.
    with contestant() as offered:
        work, prepare = offered if isinstance(offered, tuple) else (offered, lambda: None)
        for _ in range(warm_up):
            images_per_second(work, 0)
        pipe.send("ready")
        while True:
            try:
                seconds = pipe.recv()
            except EOFError:
                return
            prepare()
            pipe.send(images_per_second(work, seconds))


def _summary(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "lowest": min(values), "highest": max(values)}
