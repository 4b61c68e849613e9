"""Features by image, so that none goes through the backbone twice, whatever is split or added."""

import shutil
import zlib
from contextlib import suppress
from copy import copy
from pathlib import Path

import numpy as np
import torch

from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore, chunks
from fastood.models.single_pass import Activations
from fastood.system.errors import InputError
from fastood.system.tensor_files import read_tensors, write_tensors

FILE = "images.safetensors"


class FeatureCache:
    """`store` computes what neither its own folder nor the folder `earlier` has."""

    def __init__(self, store: FeatureStore, earlier: Path | None) -> None:
        assert store.folder is not None
        self._store, self._folder = store, store.folder
        self._network = [store.network_key, *sorted(store.extras)]
        self._scratch = copy(store)
        self._scratch.folder = store.folder / "new"  # A build that is stopped goes on from these chunks.
        self._keys = np.empty(0, np.int64)
        self._activations: Activations = {}
        for folder in filter(None, [self._folder, earlier]):
            with suppress(InputError):  # It only saves time.
                tensors, metadata = read_tensors(folder / FILE)
                if metadata["network"] == self._network:
                    self._add(tensors.pop("keys").numpy(), tensors)
        self._stored_keys = self._keys
        self._used_keys = np.empty(0, np.int64)

    @property
    def counts(self) -> tuple[int, int]:
        """The images that were found in a folder, and all that were asked for."""
        return int(np.isin(self._used_keys, self._stored_keys).sum()), len(self._used_keys)

    def activations(self, title: str, images: Subset) -> Activations:
        keys = self._keys_of(images)
        if (is_new := ~np.isin(keys, self._keys)).any():
            parts = self._scratch.collect(title, images[is_new])
            self._add(keys[is_new], {name: torch.cat([each[name] for each in parts]) for name in parts[0]})
        self._used_keys = np.union1d(self._used_keys, keys)
        return self._rows(keys)

    def save(self, splits: Splits) -> None:
        """By image for a later build, and by set for the evaluation of this one."""
        sets = [("training images", splits.train), ("validation", splits.validation), *splits.val_ood.items()]
        sets += [(name, subset) for name, subsets in splits.test_sets.items() for subset in subsets]
        sets += [("outliers", splits.calibration)] if splits.calibration else []
        for title, subset in sets:
            for chunk in chunks(subset):
                self._store.keep(chunk, self.activations(title, chunk))
        tensors = self._rows(self._used_keys) | {"keys": torch.from_numpy(self._used_keys)}
        write_tensors(self._folder / FILE, tensors, {"network": self._network})

    def close(self) -> None:
        shutil.rmtree(self._folder / "new", ignore_errors=True)

    def _keys_of(self, images: Subset) -> np.ndarray:
        """From what each shows, its stored bytes, and how those are scaled."""
        keys = images.hashes.view(np.int64) ^ zlib.crc32(self._store.splits.frames.key(images.beton).encode())
        if provenance := images.beton.catalog.provenance:
            keys ^= provenance.checksums[images.indices]
        return keys

    def _add(self, keys: np.ndarray, found: Activations) -> None:
        self._keys = np.concatenate([self._keys, keys])
        for name, rows in found.items():
            self._activations[name] = torch.cat([self._activations.get(name, rows[:0]), rows])

    def _rows(self, keys: np.ndarray) -> Activations:
        order = np.argsort(self._keys, kind="stable")
        rows = order[np.searchsorted(self._keys, keys, sorter=order)]
        return {name: each[rows] for name, each in self._activations.items()}
