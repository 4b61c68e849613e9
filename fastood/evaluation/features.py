"""The features of whole sets, a chunk at a time: shared out among the ranks, and kept with the run."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from fastood.data.batches import CentreCrops
from fastood.data.sources import Source, Sources
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.models.classifier import Classifier
from fastood.models.cpu_layers import CpuLayers
from fastood.models.single_pass import Activations, OdinStep, SinglePass, evaluation_batch_size
from fastood.system.errors import InputError
from fastood.system.host import reusing_heap
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import raw_bytes, read_tensors, write_tensors
from fastood.system.terminal import printable, progress_bar

# The images whose features are in memory at a time, and in one file: 134 MB at 2,048 features.
CHUNK = 16_384
WINOGRAD_BATCHES = 4  # So many usual batches make one, since the filters are transformed for each.


class FeatureStore:
    """Kept files are named by a hash of the weights, the images and the preprocessing, so none goes stale."""

    def __init__(
        self,
        classifier: Classifier,
        splits: Splits,
        batch_size: int | None,
        sources: Sources,
        ranks: Ranks,
        folder: Path | None,
        extras: Collection[str] = (),
        mirror: bool = False,
        fastest: bool = False,
    ) -> None:
        """`extras` and `mirror` are as in `SinglePass`. `fastest` is as in `runtime.precision`."""
        self.classifier, self.splits, self.ranks, self.folder = classifier, splits, ranks, folder
        self.device, self._sources, self._batch_size = sources.device, sources, batch_size
        self._last_source: Source | None = None
        self.extras, self._mirror = extras, mirror
        self._winograd = fastest and self.device.type == "cpu"

    @cached_property
    def single_pass(self) -> SinglePass:
        shape, std = self.splits.input_shape, self.splits.data.std
        return SinglePass(self.classifier, shape, std, self.device, self.extras, self._mirror)

    @cached_property
    def crops(self) -> CentreCrops:
        classes = self.classifier.head.out_features
        size = evaluation_batch_size(self.splits.input_shape, classes, self.device)
        size *= WINOGRAD_BATCHES if self._winograd else 1
        return CentreCrops(self.splits, self._batch_size or size, self.device)

    def key(self, subset: Subset) -> str:
        framing = self.splits.frames.key(subset.beton)
        return hashlib.sha256((self.network_key + subset.fingerprint + framing).encode()).hexdigest()[:32]

    def visit(
        self,
        title: str,
        subset: Subset,
        use: Callable[[Activations], object],
        odin: OdinStep | None = None,
        keep: bool = True,
        nudge: bool = False,
    ) -> None:
        """Every rank calls this. The first calls `use` on each chunk in turn, on the CPU."""

        def use_kept(chunk: Subset) -> bool:
            if activations := self._read(chunk, odin, nudge):
                use(activations)
            return bool(activations)

        def use_new(chunk: Subset, activations: Activations) -> None:
            activations = {name: each.cpu() for name, each in activations.items()}
            if keep and self.folder:
                self.keep(chunk, activations, odin)
            use(activations)

        with progress_bar(transient=True) as bar:
            task = bar.add_task(f"Scoring {printable(title)}", total=len(subset), status="")
            for chunk in chunks(subset):
                if self.ranks.on_first(partial(use_kept, chunk)):
                    bar.advance(task, len(chunk))
                else:
                    activations = self._compute(chunk, odin, nudge, partial(bar.advance, task))
                    self.ranks.on_first(partial(use_new, chunk, activations))

    def collect(
        self, title: str, subset: Subset, odin: OdinStep | None = None, keep: bool = True, nudge: bool = False
    ) -> list[Activations]:
        """As `visit`, with all the chunks at once. The other ranks get none."""
        found: list[Activations] = []
        self.visit(title, subset, found.append, odin, keep, nudge)
        return found

    def keep(self, chunk: Subset, activations: Activations, odin: OdinStep | None = None) -> None:
        write_tensors(self._file(chunk), activations, {"odin": odin})

    def kept(self, subset: Subset) -> Iterator[Activations]:
        """On the first rank: the chunks that `visit` has kept in the folder."""
        return (read_tensors(self._file(chunk))[0] for chunk in chunks(subset))

    def file_names(self, subset: Subset) -> list[str]:
        """One for each chunk."""
        return [f"{self.key(chunk)}.safetensors" for chunk in chunks(subset)]

    def _file(self, chunk: Subset) -> Path:
        assert self.folder is not None
        return self.folder / self.file_names(chunk)[0]

    @cached_property
    def _widths(self) -> dict[str, int]:
        """Of the activations of one forward pass. A rank whose share is empty must know them too."""
        if not self.extras:
            return {"features": self.classifier.head.in_features}
        probe = torch.zeros(2, 3, *self.splits.input_shape, device=self.device)
        with torch.no_grad():
            return {name: each.shape[1] for name, each in self.single_pass.forward(probe).items()}

    @cached_property
    def network_key(self) -> str:
        data = self.splits.data
        digest = hashlib.sha256(repr((self.splits.input_shape, data.mean, data.std)).encode())
        # A frozen backbone's features are computed before its head is trained, and serve after it.
        weights = self.classifier.backbone if self.classifier.frozen else self.classifier
        for name, tensor in sorted(weights.state_dict().items()):
            digest.update(name.encode())
            digest.update(raw_bytes(tensor))
        digest.update(_architecture(weights))
        if self._mirror:
            digest.update(b"mirror")
        return digest.hexdigest()

    def _read(self, chunk: Subset, odin: OdinStep | None, nudge: bool) -> Activations | None:
        if not self.folder:
            return None
        with suppress(InputError):  # A missing or damaged file is made again.
            activations, metadata = read_tensors(self._file(chunk))
            names = ["features", *self.extras] + ["nudged_features"] * nudge
            if not all(name in activations for name in names):
                return None
            if odin is None:
                return {name: activations[name] for name in names}
            return activations if metadata["odin"] == list(odin) else None
        return None

    def _compute(
        self, chunk: Subset, odin: OdinStep | None, nudge: bool, advance: Callable[[int], None]
    ) -> Activations:
        """Each rank passes its share through the network, and the first gets them all."""
        if self._last_source is None or self._last_source.beton is not chunk.beton:
            self._last_source = self._sources.for_one_pass(chunk.beton, self.splits.data.source)
        shares = np.array_split(chunk.indices, self.ranks.size)
        own, filled = shares[self.ranks.rank], 0
        single_pass, widths = self.single_pass, dict(self._widths)
        if odin:
            widths["perturbed_features"] = widths["features"]
        if nudge:
            widths["nudged_features"] = widths["features"]
        found = {
            name: torch.empty(len(own), width, dtype=torch.float32, device=self.device)
            for name, width in widths.items()
        }
        with reusing_heap(self.device):
            for batch in self.crops.batches(self._last_source, own):
                with CpuLayers() if self._winograd else nullcontext():
                    activations = single_pass(batch.images, odin, nudge)
                for name, rows in activations.items():
                    found[name][filled : filled + len(rows)] = rows
                filled += len(batch.images)
                advance(len(batch.images) * self.ranks.size)
        return {name: self.ranks.gather_rows(each, list(map(len, shares))) for name, each in found.items()}


def chunks(subset: Subset) -> Iterator[Subset]:
    for start in range(0, len(subset), CHUNK):
        yield Subset(subset.beton, subset.indices[start : start + CHUNK])


def _architecture(network: torch.nn.Module) -> bytes:
    """The same weights give other features once a user has edited the code of their network."""
    text = [repr(network)]
    for name in sorted({type(module).__module__ for module in network.modules()}):
        with suppress(KeyError, OSError, TypeError):  # As in a notebook, where there is no source to read.
            if name.partition(".")[0] not in ("torch", "fastood"):
                text.append(inspect.getsource(sys.modules[name]))
    return "\n".join(text).encode()
