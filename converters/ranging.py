"""Encoding a set whose images of over 8 bits need a range, which is known only once all have been seen."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from rich.progress import Progress

from fastood.converters.encoding import Encoded, Encoder, Sample, Unscaled
from fastood.converters.workers import Workers
from fastood.images.opening import BadImage
from fastood.images.ranges import chosen_range


class Ranging:
    """Samples can be read only once. So from the first deep image on, they wait in files beside `output`."""

    def __init__(self, workers: Workers, encoder: Encoder, output: Path, bar: Progress) -> None:
        self.encoder = encoder  # In the end, its preparation has the range.
        self._workers = workers
        self._output = output
        self._bar = bar

    def encode_all(
        self, samples: Iterable[Sample], count: int
    ) -> Iterator[tuple[Sample, Encoded | BadImage]]:
        results = self._workers.encode_all(self.encoder, samples, count)
        for done, (sample, result) in enumerate(results):
            if isinstance(result, Unscaled):
                yield from self._with_range(chain([(sample, result)], results), count - done)
                return
            yield sample, result

    def _with_range(
        self, results: Iterable[tuple[Sample, Encoded | Unscaled | BadImage]], count: int
    ) -> Iterator[tuple[Sample, Encoded | BadImage]]:
        folder = self._output.parent
        with TemporaryFile(dir=folder) as in_order, TemporaryFile(dir=folder) as deep:
            spans = []
            deep_count = 0
            task = self._bar.add_task("Measuring the range", total=count, status="")
            for sample, result in results:
                if isinstance(result, Unscaled):
                    spans += result.spans
                    deep_count += 1
                    pickle.dump(sample, deep)
                    pickle.dump(None, in_order)
                else:  # The source has served, but a message may name its path.
                    source = sample.image if isinstance(sample.image, Path) else b""
                    pickle.dump((sample._replace(image=source), result), in_order)
                self._bar.advance(task)
            self._bar.remove_task(task)
            preparation = replace(self.encoder.preparation, range=chosen_range(spans, self._output))
            self.encoder = replace(self.encoder, preparation=preparation)
            scaled: Iterator[Any] = self._workers.encode_all(self.encoder, _unpickled(deep), deep_count)
            for waiting in _unpickled(in_order):
                yield waiting or next(scaled)


def _unpickled(file: IO[bytes]) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
