"""Where the kernel finds a step's uint8 pixels. Both sources give the same batches."""

import threading
from itertools import pairwise

import numpy as np
import torch

from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from fastood.data.reading_ahead import Steps, host_bytes, read_ahead
from fastood.data.settings import SourceChoice
from fastood.kernels.pack import ENTRY_BYTES, pack_bytes, pack_table
from fastood.system.errors import InputError
from fastood.system.host import free_memory
from fastood.system.terminal import note

# The share of free memory that `auto` gives one set; the model and its activations need the rest.
RESIDENT_SHARE = 0.25
ONE_PASS_SHARE = 0.5
LOAD_CHUNK_BYTES = 16 << 20
KEPT_SETS = 2  # What one run trains on: its known images and its outliers.
HOST = torch.device("cpu")


class Streamed:
    """Threads decode each distinct image of a step once, some steps ahead."""

    def __init__(self, beton: Beton, device: torch.device) -> None:
        self.beton, self.device, self._decode = beton, device, decoder(beton)
        self._own = threading.local()

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        """Step `s` needs the images `indices[bounds[s]:bounds[s + 1]]`.

        Returns where each of them lies in its step's pack, and those packs step by step. Each is valid
        until the next is asked for.
        """
        step = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        keys, positions = np.unique(step * len(self.beton) + indices, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(len(bounds)) * len(self.beton))
        distinct = keys % len(self.beton)
        return positions - starts[step], self.read([distinct[a:b] for a, b in pairwise(starts)])

    def read(self, steps: list[np.ndarray]) -> Steps:
        sizes = [pack_bytes(self.beton.shapes[step]) for step in steps]
        return read_ahead(sizes, lambda step, pack: self._fill(steps[step], pack), self.device)

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these images lie in a pack on the host, and that pack, until this thread asks again."""
        distinct, places = np.unique(indices, return_inverse=True)
        size = pack_bytes(self.beton.shapes[distinct])
        if len(getattr(self._own, "memory", ())) < size:
            self._own.memory = np.empty(size + size // 4, np.uint8)
        self._fill(distinct, self._own.memory[:size])
        return places, self._own.memory

    def _fill(self, indices: np.ndarray, pack: np.ndarray) -> None:
        table = pack_table(self.beton.shapes[indices])
        pack[: len(table)] = table
        self._decode(indices, pack[len(table) :])


class Resident:
    """The whole set sits decoded on the device. It serves and gathers as `Streamed` does."""

    def __init__(self, beton: Beton, device: torch.device) -> None:
        self.beton = beton
        size, table = pack_bytes(beton.shapes), torch.from_numpy(pack_table(beton.shapes))
        self.pack = (
            host_bytes(size) if device.type == "cpu" else torch.empty(size, dtype=torch.uint8, device=device)
        )
        self.pack[: (filled := len(table))] = table.to(device)
        count = min(len(beton), 1 + size // LOAD_CHUNK_BYTES)
        chunks = np.array_split(np.arange(len(beton)), count)
        for chunk, pack in zip(chunks, Streamed(beton, device).read(chunks), strict=True):
            pixels = pack[ENTRY_BYTES * len(chunk) :]
            self.pack[filled : filled + len(pixels)] = pixels
            filled += len(pixels)

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        return indices, (self.pack for _ in bounds[1:])

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return indices, self.pack.numpy()


class HostResident(Resident):
    """The whole set sits decoded on the host, for threads to augment. The device reads it as a stream."""

    def __init__(self, beton: Beton, device: torch.device) -> None:
        super().__init__(beton, HOST)
        self._streamed = Streamed(beton, device)

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        return self._streamed.serve(indices, bounds)


Source = Streamed | Resident


class Sources:
    """Opens sources on a device. The sets last made resident stay there, for the next run that wants them."""

    def __init__(self, device: torch.device, keep: int = KEPT_SETS) -> None:
        self.device, self._keep = device, keep
        self._resident: dict[str, Resident] = {}  # By fingerprint, the least recently used first.

    def for_training(self, beton: Beton, choice: SourceChoice, on_host: bool = False) -> Source:
        """Only a source that is opened `on_host` can `gather`."""
        on_host = on_host and self.device.type != "cpu"
        if choice == "streamed" or not self._keep:
            return _new_source(beton, choice, self.device, on_host)
        key = beton.fingerprint + " on the host" * on_host
        if key not in self._resident and len(self._resident) == self._keep:
            del self._resident[next(iter(self._resident))]  # Before free memory is measured.
        source = self._resident.pop(key, None) or _new_source(beton, choice, self.device, on_host)
        if isinstance(source, Resident):
            self._resident[key] = source
        return source

    def for_one_pass(self, beton: Beton, choice: SourceChoice) -> Source:
        """Images that are read once gain nothing by staying, so `auto` loads no set."""
        if choice != "streamed" and self._resident and beton.fingerprint in self._resident:
            return self._resident[beton.fingerprint]
        if choice == "resident":
            # Not refused, since a run is often evaluated on a smaller machine than it was trained on.
            if beton.decoded_bytes <= ONE_PASS_SHARE * free_memory(self.device):
                return self.for_training(beton, choice)
            note(f"{beton.path.name} is too large to be resident on {self.device}, so it is streamed.")
        return Streamed(beton, self.device)


def _new_source(beton: Beton, choice: SourceChoice, device: torch.device, on_host: bool) -> Source:
    home = HOST if on_host else device
    need, free = beton.decoded_bytes, free_memory(home)
    sizes = f"{need / 1e6:,.0f} MB decoded, {free / 1e6:,.0f} MB free on {home}"
    if choice == "auto":
        choice = "resident" if need <= RESIDENT_SHARE * free else "streamed"
        note(f"{beton.path.name} is {choice} ({sizes}).")
    if choice == "resident" and need > free:
        raise InputError(f"{beton.path} cannot be resident ({sizes}). Set data.source to auto or streamed.")
    if choice == "streamed":
        return Streamed(beton, device)
    return HostResident(beton, device) if on_host else Resident(beton, device)
