"""`fastood sweep --jobs`: several processes, each of which takes the next run when it is free."""

import io
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from joblib import cpu_count

from fastood.runs.folder import Run
from fastood.studies.state import SweepProgress, Training
from fastood.system.children import follow_parent
from fastood.system.errors import InputError
from fastood.system.linux import own_process

KILLED = "Its process was killed, perhaps for want of memory. Run this again, with fewer --jobs."


def run_jobs(trainings: Sequence[Training], jobs: int, deadline: float | None) -> SweepProgress:
    """Not a pool, in which one process that is killed would end them all."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("--jobs starts its own processes. Run it without accelerate or torchrun.")
    waiting, progress = deque(trainings), SweepProgress()
    slots = min(jobs, len(waiting))
    busy: dict[Connection, tuple[int, Training]] = {}
    processes: list[BaseProcess] = []
    context = multiprocessing.get_context("spawn")

    def start(slot: int) -> Connection:
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(theirs, slot, jobs, slots, deadline)))
        processes[-1].start()
        theirs.close()
        return ours

    def hand_out(pipe: Connection, slot: int) -> None:
        if not waiting:
            return pipe.close()
        busy[pipe] = slot, waiting.popleft()
        with suppress(ConnectionError):  # Its answer will be missed too.
            pipe.send(busy[pipe][1])

    try:
        for slot in range(slots):
            hand_out(start(slot), slot)
        while busy:
            pipe = wait(busy)[0]
            assert isinstance(pipe, Connection)
            slot, training = busy.pop(pipe)
            try:
                progress.add(pipe.recv())
            except (EOFError, ConnectionError):
                for folder in training.folders:
                    done = Run(folder).intact
                    progress.add(SweepProgress([folder]) if done else SweepProgress(failed={folder: KILLED}))
                pipe = start(slot) if waiting else pipe
            hand_out(pipe, slot)
    except BaseException:
        for process in processes:
            process.terminate()  # One that is training saves first.
        raise
    finally:
        for process in processes:
            process.join()
    return progress


def gpu_for(slot: int, count: int, visible: str | None) -> str:
    """Of `count` GPUs, as CUDA_VISIBLE_DEVICES names it. `visible` is that variable."""
    return visible.split(",")[slot % count].strip() if visible else str(slot % count)


def take_gpu(slot: int, slots: int) -> None:
    """Gives this process its GPU, if there is any, and its share of that one's memory."""
    import torch

    from fastood.system.host import JOBS_ON_GPU

    if count := torch.cuda.device_count():  # Which does not start CUDA, so there is still a choice.
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_for(slot, count, os.environ.get("CUDA_VISIBLE_DEVICES"))
        os.environ[JOBS_ON_GPU] = str(len(range(slot % count, slots, count)))


def _serve(pipe: Connection, slot: int, jobs: int, slots: int, deadline: float | None) -> None:
    follow_parent()
    os.environ["LOCAL_WORLD_SIZE"] = str(jobs)  # By this the cores and the memory are shared out.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cpu_count(only_physical_cores=True) // jobs)))
    sys.stderr = _Labelled(f"Job {slot + 1}: ")
    take_gpu(slot, slots)

    from fastood.studies.sweep import Sweeper

    with own_process(), suppress(EOFError, KeyboardInterrupt):
        sweeper = Sweeper(deadline)
        while True:
            pipe.send(sweeper.run(pipe.recv()))


class _Labelled(io.TextIOBase):
    """Whole lines, and no terminal, since several processes cannot share a live bar."""

    def __init__(self, label: str) -> None:
        self._label, self._begun, self._stream = label, "", sys.stderr

    def write(self, text: str) -> int:
        *lines, self._begun = (self._begun + text).split("\n")
        self._stream.write("".join(f"{self._label}{line}\n" for line in lines))
        return len(text)
