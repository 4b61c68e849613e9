"""The training loop: one for every method."""

import io
import math
from collections.abc import Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import torch
from rich.progress import Progress
from torch import Tensor

from fastood.data.batches import Batch, TrainingBatches
from fastood.methods.state import load_state
from fastood.models.weights import ModelCard, as_built, as_stored
from fastood.recipe import Recipe
from fastood.recipe.keys import dotted
from fastood.runs.folder import Run
from fastood.scores.registry import needs_state
from fastood.system.files import write_bytes
from fastood.system.generators import seed_generators, seeded
from fastood.system.host import reusing_heap
from fastood.system.tensor_files import below_prefix, with_prefix
from fastood.system.terminal import note, progress_bar
from fastood.training.checkpoints import Checkpoint, Checkpoints, diverged
from fastood.training.frozen import FeatureBatches
from fastood.training.starting import fit_whitening
from fastood.training.step import Stepper
from fastood.training.stopping import OUT_OF_TIME, StopRequest, stop_for
from fastood.training.trackers import Trackers, input_grid
from fastood.training.validation import Validation, Validator

# Steps between two reads of the loss, each of which waits for the device.
LOG_STEPS = 50


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        batches: TrainingBatches | FeatureBatches,
        stepper: Stepper,
        trackers: Trackers,
        stop: StopRequest,
        card: ModelCard,
    ) -> None:
        self.recipe, self.run, self.ranks = recipe, Run(recipe.output), stepper.ranks
        self.batches, self.stepper, self.trackers, self.stop = batches, stepper, trackers, stop
        self.card = card
        self.epoch_steps = math.ceil(len(batches) / recipe.optim.accumulate)
        self.total_steps, self.epochs = recipe.optim.length(len(batches))
        every = recipe.checkpoint.every
        self.save_steps = (
            max(1, round(min(every, self.epochs) * self.epoch_steps)) if every else self.total_steps
        )
        self.validator = Validator(recipe, batches, stepper)
        self.checkpoints = Checkpoints(self.run.checkpoints, recipe.checkpoint.keep)
        self.best: dict[str, Any] = {}  # The best epoch's number and figures.
        self._best_tensors: dict[str, Tensor] = {}
        self.step = 0
        self.status: dict[str, str] = {}
        self._unread: list[tuple[int, list[str], Tensor]] = []  # Each batch's step, and its terms.
        self._rows, self._waiting, self._busy = 0, 0.0, 0.0

    def train(self) -> float:
        """From the latest checkpoint to the last step. Returns the seconds of all sittings together.

        It leaves the weights to keep in the stepper's `classifier` and `method_state`.
        """
        self._origin = perf_counter()
        self._resume()
        first_step = self.step
        fit_whitening(self.stepper.classifier, self.batches.sampler.splits, self.ranks)
        self.ranks.on_first(lambda: self.trackers.start(self.run.tensorboard, self.step, dotted(self.recipe)))
        with (
            closing(self.checkpoints),
            reusing_heap(self.stepper.device),
            seeded(self.recipe.seed, self.stepper.device),
            progress_bar() as bar,
            self.stop.catching_signals(),
        ):
            bar.add_task(self.recipe.method.name, total=self.total_steps, completed=self.step, status="")
            while self.step < self.total_steps:
                self._epoch(bar)
            self.ranks.on_first(self.checkpoints.wait)
        reason = max(self.ranks.gather(self.stop.reason))  # It came after the last step's check.
        # A deadline lets a sitting that took no step go on to evaluate, so that each gets somewhere.
        if reason and (reason != OUT_OF_TIME or first_step < self.total_steps):
            stop_for(reason)
        self.stepper.share_buffers()
        final = self._best_tensors or self._result()
        self.stepper.classifier.load_state_dict(below_prefix("model", final))
        load_state(self.stepper.method_state, below_prefix("method", final))
        return perf_counter() - self._origin

    def _resume(self) -> None:
        if checkpoint := self.ranks.on_first(self.checkpoints.latest):
            tensors = as_built(self.stepper.classifier, checkpoint.tensors)
            self.stepper.restore(tensors)
            self.stepper.head_monitor.reset(checkpoint.head_trained)
            self._best_tensors, self.best = below_prefix("best", tensors), checkpoint.best
            self.step, self._origin = checkpoint.step, self._origin - checkpoint.seconds
            note(f"Resuming at step {self.step:,} of {self.total_steps:,}.")

    def _epoch(self, bar: Progress) -> None:
        epoch, start = divmod(self.step, self.epoch_steps)
        if start == 0:
            self.stepper.head_monitor.reset()
        with closing(self.batches.epoch(epoch, start * self.recipe.optim.accumulate)) as batches:
            for _ in range(start, min(self.epoch_steps, self.total_steps - epoch * self.epoch_steps)):
                began = perf_counter()
                self._take_step(batches)
                epoch_ends = self.step % self.epoch_steps == 0 or self.step == self.total_steps
                due = self.step % self.save_steps == 0
                reading = epoch_ends or due or self.step % LOG_STEPS == 0
                reason = self._stop_reason(reading)
                losses = self._read_losses() if reading or reason else None
                self._busy += perf_counter() - began
                if losses:
                    self._log(losses)
                if epoch_ends:
                    self._end_epoch(epoch + 1, bar)
                if due or reason or self.step == self.total_steps:
                    self.ranks.on_first(self._save)
                bar.update(bar.task_ids[0], completed=self.step, status="  ".join(self.status.values()))
                if reason:
                    self.ranks.on_first(self.checkpoints.wait)
                    self.ranks.gather(None)  # A launcher kills the others as soon as one rank has ended.
                    note(f"Stopped and saved at step {self.step:,}. The same command resumes.")
                    stop_for(reason)

    def _take_step(self, batches: Iterator[Batch]) -> None:
        sampler, optim = self.batches.sampler, self.recipe.optim
        epoch, step = divmod(self.step, self.epoch_steps)
        positions = range(len(self.batches))[step * optim.accumulate :][: optim.accumulate]
        images = sampler.bounds[positions.stop] - sampler.bounds[positions.start]
        for position in positions:
            asked = perf_counter()
            batch = next(batches)
            self._waiting += perf_counter() - asked
            if position == 0 and epoch % math.ceil(self.epochs / 10) == 0:
                self._show_inputs(batch)
            # Seeded by the batch's number, dropout and a loss's draws need no state in a checkpoint.
            number = epoch * len(self.batches) + position
            seed_generators(hash((self.recipe.seed, number, self.ranks.rank)) % 2**63, self.stepper.device)
            own = sampler.own_sizes[position]
            usual_size, weight = bool(own == sampler.own_sizes[0]), float(own * self.ranks.size / images)
            names, terms = self.stepper.backward(batch, usual_size, weight, last=position == positions[-1])
            self._unread.append((self.step + 1, names, terms))
            self._rows += len(batch.images) * self.ranks.size
        self._rate = optim.learning_rate(self.step, self.total_steps)
        self.step += 1
        self.stepper.update(self._rate, self.step)

    def _stop_reason(self, reading: bool) -> int:
        """All ranks must stop at one step. GPUs agree on it only where they wait for each other anyway."""
        if self.ranks.size > 1 and self.stepper.device.type == "cuda" and not reading:
            return 0
        return max(self.ranks.gather(self.stop.reason))

    def _read_losses(self) -> dict[str, float]:
        """Each term's mean over the steps since the last read. A step that lacks a term counts as 0."""
        unread, self._unread = self._unread, []
        values = self.stepper.accelerator.reduce(torch.cat([terms for *_, terms in unread]), "mean").cpu()
        labels = [(step, name) for step, names, _ in unread for name in names]
        steps, means = self.step - unread[0][0] + 1, dict.fromkeys((name for _, name in labels), 0.0)
        for (step, name), value in zip(labels, values.tolist(), strict=True):
            if not math.isfinite(value):
                raise diverged(f"The loss term {name!r} is {value} at step {step}", self.run.checkpoints)
            means[name] += value / steps
        return means

    def _log(self, losses: dict[str, float]) -> None:
        total, rate = sum(losses.values()), self._rows / self._busy
        values = {f"loss/{name}": value for name, value in {**losses, "total": total}.items()}
        speed = {"speed/images_per_second": rate, "speed/data_wait_share": self._waiting / self._busy}
        self.trackers.scalars({**values, **speed, "optim/lr": self._rate}, self.step)
        self.status |= {"loss": f"loss {total:.3f}", "rate": f"{rate:,.0f} img/s"}
        self._rows, self._waiting, self._busy = 0, 0.0, 0.0

    def _end_epoch(self, epoch: int, bar: Progress) -> None:
        if self.validator.count:
            found = self.validator.measure(epoch, self.epochs)
            self.trackers.scalars(
                {f"validation/{tag}": each for tag, each in found.figures.items()}, self.step
            )
            self.status["accuracy"] = f"val {found.accuracy:.3f}"
            if found.auroc is None:  # That of an earlier epoch would read as this one's.
                self.status.pop("auroc", None)
            else:
                self.status["auroc"] = f"AUROC {found.auroc:.3f}"
            if self.recipe.optim.keep != "last":
                self._keep_if_best(found, epoch)
            if epoch == self.epochs:
                self._log_kept(self.best or {"accuracy": found.accuracy, "auroc": found.auroc})
        if not bar.console.is_terminal:  # A log file gets no live bar.
            note(f"Epoch {epoch}/{self.epochs}  " + "  ".join(self.status.values()))

    def _keep_if_best(self, found: Validation, epoch: int) -> None:
        metadata: dict[str, Any] = {"epoch": epoch, "accuracy": found.accuracy}
        figure, head_trained, reads_head = "accuracy", self.stepper.head_monitor.trained, True
        if self.recipe.optim.keep == "auroc":
            figure, score = "auroc", self.validator.scores[0]
            metadata |= {"auroc": found.auroc, "score": score, "head_trained": head_trained}
            reads_head = not needs_state([score])
        # Only the last epoch says whether the head is fitted afterwards, so the kept one must be like it.
        if head_trained != self.best.get("head_trained", True):
            self._best_tensors, self.best = {}, {}
        # Where the features have moved on without the head, what is read from it says nothing of them.
        counts = metadata[figure] is not None and (head_trained or not reads_head)
        if counts and metadata[figure] >= self.best.get(figure, 0):  # The later wins a tie, as in OpenOOD.
            self._best_tensors = {name: each.detach().clone() for name, each in self._result().items()}
            self.best = metadata

    def _log_kept(self, metadata: dict[str, Any]) -> None:
        """The curves end with the last epoch, which may not be the one that is kept."""
        names = [name for name in ("accuracy", "auroc") if metadata.get(name) is not None]
        self.trackers.scalars({f"final/validation_{name}": metadata[name] for name in names}, self.step)

    def _result(self) -> dict[str, Tensor]:
        model, method = self.stepper.result.state_dict(), self.stepper.method_state.state_dict()
        return with_prefix("model", model) | with_prefix("method", method)

    def _save(self) -> None:
        tensors = self.stepper.state() | with_prefix("best", self._best_tensors)
        tensors = as_stored(self.stepper.classifier, tensors)
        seconds = perf_counter() - self._origin
        head_trained = self.stepper.head_monitor.trained
        self.checkpoints.save(
            Checkpoint(tensors, self.step, seconds, self.best, head_trained, self.card.to_json())
        )

    def _show_inputs(self, batch: Batch) -> None:
        if self.ranks.first:
            grid = input_grid(self.batches.pictured(batch), self.recipe.data)
            self.trackers.inputs(grid, self.step + 1)
            if self.step == 0:
                grid.save(png := io.BytesIO(), "PNG")
                write_bytes(self.run.inputs_file, png.getvalue())
