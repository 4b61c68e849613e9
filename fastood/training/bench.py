"""`fastood bench`: which of the loader and the model limits a recipe."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

import torch

from fastood.data.batches import Batch, TrainingBatches
from fastood.data.reading_ahead import MAX_DECODERS
from fastood.data.sources import Sources, Streamed
from fastood.models.building import check_input_sizes
from fastood.recipe import Recipe
from fastood.reporting.table import Table
from fastood.reporting.terminal import print_block
from fastood.runs.start import open_splits, starting_network
from fastood.system.copying import copy_of
from fastood.system.errors import TrainingError
from fastood.system.host import own_cores, reusing_heap, tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.terminal import console, note, progress_bar
from fastood.training.arithmetic import Arithmetic
from fastood.training.frozen import trains_on_features
from fastood.training.launch import start_accelerator
from fastood.training.starting import measured_method
from fastood.training.step import Stepper

WARM_UP_STEPS = 3  # CUDA graphs are recorded at the second and third.
ROUNDS = 5
ROUND_SECONDS = 1.5
# Within this share of the ceiling, a faster loader would gain less than the noise.
CLOSE_ENOUGH = 0.95
WORTH_IT = 1.1  # The least gain for which another setting is advised.


class Workbench:
    """A recipe's loader and step, apart and together. Each method does one batch and returns its rows."""

    def __init__(self, recipe: Recipe) -> None:
        splits, (accelerator, _) = open_splits(recipe), start_accelerator()
        self._accelerator = accelerator
        self.recipe, self.device, sources = recipe, accelerator.device, Sources(accelerator.device)
        self._classifier = starting_network(recipe, splits).classifier
        views = list(recipe.method.views())
        # Without the run's length, an input that grows is timed at its full size.
        self.batches = TrainingBatches(splits, views, recipe.optim.batch_size, sources, Ranks())
        check_input_sizes(self._classifier, self.batches.sampler.shapes, splits.input_shape)
        self._method = measured_method(recipe, splits, self._classifier, sources)
        self.stepper = Stepper(
            self._classifier, self._method, recipe.optim, recipe.runtime, accelerator, self.batches.sampler
        )
        # It must not refer to `self`, or its decoding threads would outlive this object.
        self._stream = (batch for epoch in map(self.batches.epoch, count()) for batch in epoch)
        self._cached = next(self._stream)

    def loader_alone(self) -> int:
        return len(next(self._stream).images)

    def ceiling(self) -> int:
        return self._train_on(self._cached)

    def real_step(self) -> int:
        return self._train_on(next(self._stream))

    def drain(self) -> None:
        """Use up the batches that were decoded while something else was being timed."""
        is_streamed = any(isinstance(source, Streamed) for source in self.batches.sources)
        if is_streamed or self.recipe.data.augment.has_operations:
            for _ in range(min(own_cores(), MAX_DECODERS) + 2):
                next(self._stream)

    def variant(self, **changes: object) -> Callable[[], int]:
        """The ceiling under other `runtime` keys."""
        runtime = self.recipe.runtime.model_copy(update=changes)
        network, sampler = copy_of(self._classifier), self.batches.sampler
        stepper = Stepper(network, self._method, self.recipe.optim, runtime, self._accelerator, sampler)
        return partial(self._train_on, self._cached, stepper)

    def _train_on(self, batch: Batch, stepper: Stepper | None = None) -> int:
        stepper = stepper or self.stepper
        stepper.backward(batch, usual_size=len(batch.images) == len(self._cached.images))
        # A rate too small to move the weights: having learnt one batch, a model meets slow denormals.
        stepper.update(1e-9, 1)
        return len(batch.images)


def images_per_second(work: Callable[[], int], seconds: float) -> float:
    """Repeats `work` for about `seconds`, and waits for the GPU to finish it."""
    start, images = perf_counter(), work()
    while perf_counter() - start < seconds:
        images += work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return images / (perf_counter() - start)


def print_bench(recipe: Recipe) -> None:
    if trains_on_features(recipe):
        console().print(
            "This recipe passes each image through its frozen backbone once, and trains the head on the "
            "features. That pass takes nearly all the time; only a smaller input or backbone shortens it.",
            soft_wrap=True,
        )
        return
    with tuned_for_speed(recipe.runtime.threads), progress_bar(transient=True) as bar:
        bench = Workbench(recipe)
        works: dict[str, Callable[[], int]] = {
            "Loader alone": bench.loader_alone,
            "Model on a cached batch": bench.ceiling,
            "Real step": bench.real_step,
        }
        task = bar.add_task("Timing", total=ROUNDS, status="warming up")
        with reusing_heap(bench.device):
            for _ in range(WARM_UP_STEPS):
                images_per_second(bench.real_step, 0)
            variants = _warm_variants(bench)
            works |= {f"Cached batch, with {setting}": work for setting, work in variants.items()}
            rates: dict[str, list[float]] = {name: [] for name in works}
            for _ in range(ROUNDS):  # In turns, so that a busy machine slows all alike.
                for name, work in works.items():
                    bench.drain()
                    rates[name].append(images_per_second(work, ROUND_SECONDS))
                bar.update(task, advance=1, status="")
        title = f"Images a second on {bench.device.type}, {torch.get_num_threads()} threads, {ROUNDS} rounds"
    rows = [[name, *(f"{pick(each):,.0f}" for pick in (median, min, max))] for name, each in rates.items()]
    print_block(Table(title, ["", "Median", "Lowest", "Highest"], [rows]))
    loader, ceiling, real, *others = map(median, rates.values())
    advice = list(_advice(bench, loader, ceiling, real))
    gains = {setting: min(rate, loader) / ceiling for setting, rate in zip(variants, others, strict=True)}
    if gains and gains[best := max(gains, key=gains.__getitem__)] >= WORTH_IT:
        advice.append(f"Set {best}: the model's step is then {gains[best]:.1f} times as fast.")
    console().print("\n" + " ".join(advice), soft_wrap=True)


def _warm_variants(bench: Workbench) -> dict[str, Callable[[], int]]:
    """What may speed up a CPU's step, by its overrides. A GPU takes each by default where it pays."""
    if bench.device.type != "cpu":
        return {}
    candidates: list[dict[str, object]] = []
    if bench.stepper.arithmetic == Arithmetic():
        candidates.append({"precision": "fastest"})
    if bench.recipe.runtime.compile is None:  # One who has set it to false does not want to wait for it.
        candidates.append({**next(iter(candidates), {}), "compile": True})
    variants = {}
    for changes in candidates:
        setting = " ".join(f"runtime.{key}={str(value).lower()}" for key, value in changes.items())
        try:
            work = bench.variant(**changes)
            for _ in range(WARM_UP_STEPS):
                work()
            variants[setting] = work
        except TrainingError as error:  # Compiling for a CPU needs a C++ compiler.
            note(f"Not timed: {setting}. {error}")
    return variants


def _advice(bench: Workbench, loader: float, ceiling: float, real: float) -> Iterator[str]:
    recipe, share = bench.recipe, f"The real step runs at {real / ceiling:.0%} of the ceiling"
    runtime = recipe.runtime
    if loader > ceiling and (real >= CLOSE_ENOUGH * ceiling or ceiling / loader < 1 - CLOSE_ENOUGH):
        yield f"The model limits this recipe: the loader alone is {loader / ceiling:,.0f} times as fast."
        yield f"{share}."
        if bench.device.type == "cpu":
            yield "Use a GPU, a smaller model.name or a smaller data.augment.crop."
        elif False in (runtime.compile, runtime.cuda_graphs) or runtime.precision == "float32":
            yield "Leave runtime.compile, runtime.cuda_graphs and runtime.precision at their defaults."
        else:
            yield "Try a larger optim.batch_size, a smaller data.augment.crop or more GPUs."
        return
    yield f"The loader {'limits' if loader < ceiling else 'slows'} this recipe. {share}."
    streamed = [source.beton for source in bench.batches.sources if isinstance(source, Streamed)]
    if streamed:
        need = sum(beton.decoded_bytes for beton in streamed) / 1e9
        yield f"Set data.source=resident if {need:,.1f} GB fit on the device."
    if any(beton.has_jpeg for beton in streamed):
        yield f"Otherwise convert without --jpeg or at a smaller --size, or use over {own_cores()} cores."
    if streamed and getattr(recipe.method, "partners", None) == "independent":
        yield "method.partners=batch decodes no extra image for a partner."
    if recipe.data.augment.has_operations:
        yield f"Its augmentations run on the CPU, so over {own_cores()} cores would speed them up."
    elif not streamed:
        yield "The data is resident already; a larger optim.batch_size spreads the cost of a step."
