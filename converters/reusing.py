"""Converting a folder again without decoding the files that an earlier beton has already."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from fastood.converters.encoding import Encoded, Encoder, Sample, Unscaled
from fastood.converters.workers import Threads
from fastood.images.opening import BadImage
from fastood.system.errors import InputError
from fastood.system.files import read_npz, write_npz


@dataclass(frozen=True, eq=False)
class SourceFiles:
    """What the encoder found of each image, and the beton does not keep."""

    fingerprint: np.ndarray  # The beton's.
    digests: np.ndarray  # Of the files' bytes.
    thumbnails: np.ndarray
    has_extra_band: np.ndarray
    is_elongated: np.ndarray


class Reusing(Threads):
    """For one set of files that are stored as pixels."""

    def __init__(self, earlier: Path | None) -> None:
        super().__init__()
        self._earlier = earlier
        self._found: dict[str, tuple[str, Encoded]] = {}  # By name, since deep images are encoded last.

    def encode_all(
        self, encoder: Encoder, samples: Iterable[Sample], count: int
    ) -> Iterator[tuple[Sample, Encoded | Unscaled | BadImage]]:
        samples = list(samples)
        with ThreadPoolExecutor() as pool:
            digests = list(pool.map(_digest, samples))
        beton, sources = self._open_earlier(encoder) or (None, None)
        places = (
            {digest: at for at, digest in enumerate(sources.digests.tolist()) if digest} if sources else {}
        )
        new = [sample for sample, digest in zip(samples, digests, strict=True) if digest not in places]
        encoded_anew = super().encode_all(encoder, new, len(new))
        for sample, digest in zip(samples, digests, strict=True):
            if beton and sources and digest in places:
                encoded: Encoded | Unscaled | BadImage = _stored(beton, sources, places[digest])
            else:
                encoded = next(encoded_anew)[1]
            if isinstance(encoded, Encoded):
                self._found[sample.name] = digest, encoded._replace(content=b"")
            yield sample, encoded

    def save_beside(self, path: Path) -> None:
        beton = Beton(path)
        provenance = beton.catalog.provenance
        assert provenance is not None
        digests, images = zip(*(self._found[provenance.name(at)] for at in range(len(beton))), strict=True)
        sources = SourceFiles(
            np.array(beton.fingerprint),
            np.array(digests),
            np.array([np.frombuffer(each.thumbnail, np.uint8) for each in images]),
            np.array([each.has_extra_band for each in images]),
            np.array([each.is_elongated for each in images]),
        )
        write_npz(_sources_file(path), asdict(sources))

    def _open_earlier(self, encoder: Encoder) -> tuple[Beton, SourceFiles] | None:
        if self._earlier:
            with suppress(InputError):  # It only saves time.
                beton, sources = Beton(self._earlier), read_npz(_sources_file(self._earlier), SourceFiles, "")
                if (beton.fingerprint, beton.catalog.preparation) == (
                    sources.fingerprint,
                    encoder.preparation,
                ):
                    beton.verify()
                    return beton, sources
        return None


def _sources_file(beton: Path) -> Path:
    return beton.with_suffix(".sources.npz")


def _digest(sample: Sample) -> str:
    if isinstance(sample.image, Path):
        with suppress(OSError), sample.image.open("rb") as file:  # The encoder says what is wrong.
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


def _stored(beton: Beton, sources: SourceFiles, at: int) -> Encoded:
    assert beton.catalog.provenance is not None
    image = stored_image(beton, at)
    return Encoded(
        image.tobytes(),
        image.height,
        image.width,
        beton.catalog.provenance.content_hashes[at].tobytes(),
        has_extra_band=bool(sources.has_extra_band[at]),
        is_elongated=bool(sources.is_elongated[at]),
        thumbnail=sources.thumbnails[at].tobytes(),
    )
