"""Converting a folder again without decoding the files that an earlier beton has already."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from fastood.converters.encoding import Encoded, Encoder, Sample, Unscaled
from fastood.converters.workers import Threads
from fastood.images.opening import BadImage
from fastood.system.errors import InputError
from fastood.system.files import read_npz, write_npz

SUFFIX = ".sources.npz"  # Beside a beton: the digests of its source files, and the hashes of their pixels.


class Reusing(Threads):
    """For one set of files that are stored as pixels."""

    def __init__(self, earlier: Path | None) -> None:
        super().__init__()
        self._earlier = earlier
        self._hashes: dict[str, bytes] = {}  # By digest.

    def encode_all(
        self, encoder: Encoder, samples: Iterable[Sample], count: int
    ) -> Iterator[tuple[Sample, Encoded | Unscaled | BadImage]]:
        samples = list(samples)
        with ThreadPoolExecutor() as pool:
            digests = list(pool.map(_digest, samples))
        stored = self._stored(encoder)
        new = [sample for sample, digest in zip(samples, digests, strict=True) if digest not in stored]
        encoded_anew = super().encode_all(encoder, new, len(new))
        for sample, digest in zip(samples, digests, strict=True):
            encoded = _encoded(*stored[digest]) if digest in stored else next(encoded_anew)[1]
            if digest and isinstance(encoded, Encoded):
                self._hashes[digest] = encoded.content_hash
            yield sample, encoded

    def save_beside(self, path: Path) -> None:
        hashes = np.frombuffer(b"".join(self._hashes.values()), np.uint64)[::2]  # As `Beton.hashes`.
        write_npz(path.with_suffix(SUFFIX), {"digests": np.array(list(self._hashes)), "hashes": hashes})

    def _stored(self, encoder: Encoder) -> dict[str, tuple[Beton, int]]:
        """By a file's digest, where the earlier beton has its image."""
        with suppress(InputError):  # It only saves time.
            if self._earlier and (beton := Beton(self._earlier)).catalog.preparation == encoder.preparation:
                hashes = read_npz(self._earlier.with_suffix(SUFFIX), _by_digest, "")
                beton.verify()
                rows = {each: at for at, each in enumerate(beton.hashes.tolist())}
                return {digest: (beton, rows[each]) for digest, each in hashes.items() if each in rows}
        return {}


def _by_digest(digests: np.ndarray, hashes: np.ndarray) -> dict[str, int]:
    return dict(zip(digests.tolist(), hashes.tolist(), strict=True))


def _digest(sample: Sample) -> str:
    if isinstance(sample.image, Path):
        with suppress(OSError), sample.image.open("rb") as file:  # The encoder says what is wrong.
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


def _encoded(beton: Beton, at: int) -> Encoded:
    assert beton.catalog.provenance is not None
    image = stored_image(beton, at)
    return Encoded(
        image.tobytes(), image.height, image.width, beton.catalog.provenance.content_hashes[at].tobytes()
    )
