"""Opening a beton, and refusing one that is not whole."""

import hashlib
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from fastood.beton import layout
from fastood.beton.catalog import MAX_CLASSES, UNLABELLED, Buckets, Catalog
from fastood.system.errors import InputError
from fastood.system.files import write_bytes
from fastood.system.preparation import Shape
from fastood.system.terminal import progress_bar

VERIFY_CHUNK_BYTES = 32 << 20
# A smaller file is read at once, and could change within one tick of the file system's clock.
LEAST_REMEMBERED_BYTES = 8 << 20
MAX_SIDE = 32_767  # A plan holds two in an int32.
MAX_PIXELS = 150_000_000


class Beton:
    """A memory-mapped beton. Opening it checks all but the pixels; `verify` checks those."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.content = self._map()
        header = self._records(layout.HEADER, 0, 1)[0]
        if header["version"] != layout.FFCV_VERSION:
            raise InputError(f"{path} is not a beton, or is damaged. Make one with `fastood convert`.")
        table_offset = int(header["alloc_table_ptr"])
        if table_offset == 0:
            raise self.damaged("its writing never finished")
        fields = self._records(layout.FIELD, layout.HEADER.itemsize, int(header["num_fields"]))
        samples_offset = layout.HEADER.itemsize + fields.nbytes
        samples = self._records(self._sample_record(fields), samples_offset, int(header["num_samples"]))
        if not len(samples):
            raise InputError(f"{path} holds no images. Convert a set that has some.")
        self._pixel_region = range(samples_offset + samples.nbytes, table_offset)

        self.version: int | None = None
        arguments = fields["arguments"][fields["name"] == b"label"][0]
        if arguments.any():
            self._open_catalog(arguments[: layout.LOCATOR.itemsize].view(layout.LOCATOR)[0])
            self.labels = samples["label"].astype(np.int64)
        else:
            self._derive_catalog(samples["label"])
        self._locate_images(samples["image"], table_offset)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def parts(self) -> list["Beton"]:
        """The files that hold its images, in order. Only a `Pool` has several."""
        return [self]

    def describe_sizes(self) -> str:
        if self.shape:
            return f"{self.shape[1]}x{self.shape[0]}"
        (low, narrow), (high, wide) = self.shapes.min(0), self.shapes.max(0)
        return f"{narrow} to {wide} wide, {low} to {high} high"

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any byte of the file."""
        if self.version:
            return self.content[layout.DIGEST_BYTES].tobytes().hex()
        return self.remembered("fingerprint", lambda: hashlib.sha256(self.content.data).hexdigest())

    @cached_property
    def hashes(self) -> np.ndarray:
        """uint64 [N], which exact copies share. A million images against a million collide once in 10^7."""
        if provenance := self.catalog.provenance:
            return provenance.content_hashes.view(np.uint64)[:, 0]

        def of_stored_bytes() -> str:
            spans = zip(self.offsets.tolist(), self.sizes.tolist(), strict=True)
            images = (self.content.data[start : start + size] for start, size in spans)
            return "".join(hashlib.blake2b(image, digest_size=8).hexdigest() for image in images)

        return np.frombuffer(bytes.fromhex(self.remembered("hashes", of_stored_bytes)), np.uint64)

    def remembered(self, question: str, answer: Callable[[], str]) -> str:
        """What `answer` gave when this very file was last asked, or else what it gives now.

        Answers lie in the user's cache folder. Any write moves a file's ctime, which no program can set back.
        """
        file = self._status
        if file.st_size < LEAST_REMEMBERED_BYTES:
            return answer()
        identity = file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns, question
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        path = cache / "fastood" / hashlib.sha256(repr(identity).encode()).hexdigest()
        with suppress(OSError):
            return path.read_text()
        found = answer()
        with suppress(OSError, InputError):  # Without a cache, the file is read each time.
            write_bytes(path, found.encode())
        return found

    def verify_once(self, part: int = 0, parts: int = 1) -> None:
        """`verify`, unless this very file has passed it and has not been written to since."""

        def outcome() -> str:
            self.verify(part, parts)
            return "whole"

        if self.version:
            self.remembered(f"{self.fingerprint}, part {part} of {parts}", outcome)

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Check one of `parts` of the images against their checksums, and that only zeros lie between."""
        if self.catalog.provenance is None:
            return
        own = np.array_split(np.arange(len(self)), parts)[part]
        chunks = np.array_split(own, 1 + len(self._pixel_region) // (parts * VERIFY_CHUNK_BYTES))
        with progress_bar(transient=True) as bar, ThreadPoolExecutor(4) as pool:
            task = bar.add_task("Checking the images", total=len(own), status="")
            for count in pool.map(self._verify_images, chunks):
                bar.advance(task, count)
        starts = np.append(self._pixel_region.start, self.offsets + self.sizes)
        stops = np.append(self.offsets, self._pixel_region.stop)
        for gap in np.flatnonzero(stops > starts)[part::parts]:
            if self.content[starts[gap] : stops[gap]].any():
                raise self.damaged(f"the padding after byte {starts[gap]:,} has changed")

    def _verify_images(self, indices: np.ndarray) -> int:
        provenance, content = self.catalog.provenance, self.content.data
        assert provenance is not None
        spans = zip(self.offsets[indices].tolist(), self.sizes[indices].tolist(), strict=True)
        found = np.array([zlib.crc32(content[start : start + size]) for start, size in spans], np.uint32)
        if len(changed := indices[found != provenance.checksums[indices]]):
            index = changed[0]
            raise self.damaged(f"image {index} ({provenance.name(index)}) does not match its checksum")
        return len(indices)

    def damaged(self, reason: str) -> InputError:
        return InputError(f"{self.path} is damaged: {reason}. Copy or convert it again.")

    def _map(self) -> np.ndarray:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Make a beton of it with `fastood convert folder`.")
        if not self.path.is_file():
            raise InputError(f"{self.path} does not exist. Check the path, or run `fastood convert`.")
        self._status = self.path.stat()
        if self._status.st_size == 0:
            raise self.damaged("it is empty")
        return np.asarray(np.memmap(self.path, np.uint8, mode="r"))

    def _records(self, record: np.dtype, offset: int, count: int) -> np.ndarray:
        if count < 0 or offset + count * record.itemsize > len(self.content):
            raise self.damaged("it is cut short")
        return np.frombuffer(self.content.data, record, count, offset)

    def _sample_record(self, fields: np.ndarray) -> np.dtype:
        types = {name.decode("latin-1"): int(type_id) for type_id, name, _ in fields}
        usable = (
            len(types) == len(fields)
            and (types.get("image"), types.get("label")) == (layout.IMAGE_TYPE, layout.INT_TYPE)
            and all(type_id in layout.FIELD_RECORDS for type_id in types.values())
        )
        if not usable:
            raise InputError(
                f"{self.path} is damaged or has other fields than fastood reads: an RGBImageField "
                "'image', an IntField 'label', and no custom ones. Make one with `fastood convert`."
            )
        return np.dtype([(name, layout.FIELD_RECORDS[type_id]) for name, type_id in types.items()], True)

    def _open_catalog(self, locator: np.void) -> None:
        if locator["magic"] != layout.MAGIC:
            raise self.damaged("its header has changed")
        self.version = int(locator["version"])
        if self.version > layout.CATALOG_VERSION:
            raise InputError(f"{self.path} has catalog format {self.version}. Upgrade fastood to read it.")
        if locator["file_size"] != len(self.content):
            raise self.damaged(f"it has {len(self.content):,} bytes, not {locator['file_size']:,}")
        start = int(locator["catalog_offset"])
        digest = layout.index_digest(self.content[: self._pixel_region.start], self.content[start:])
        if digest != locator["digest"].tobytes():
            raise self.damaged("its index does not match its checksum")
        self.catalog = Catalog.from_bytes(self.content[start:][: int(locator["catalog_size"])].tobytes())
        self._pixel_region = range(self._pixel_region.start, start)

    def _derive_catalog(self, numbers: np.ndarray) -> None:
        """For a beton from FFCV's own writer, where a label's digits are its name."""
        present = np.unique(numbers[numbers >= 0])
        if len(present) > MAX_CLASSES:
            raise InputError(f"{self.path} has {len(present):,} classes; the limit is {MAX_CLASSES:,}.")
        self.labels = np.where(numbers >= 0, np.searchsorted(present, numbers), UNLABELLED)
        paths = tuple((str(number),) for number in present)
        self.catalog = Catalog(("class",), paths, Buckets.of(self.labels, len(paths)))

    def _locate_images(self, images: np.ndarray, table_offset: int) -> None:
        count, spare = divmod(len(self.content) - table_offset, layout.ALLOCATION.itemsize)
        if spare or count < len(images):
            raise self.damaged("it is cut short")
        table = self._records(layout.ALLOCATION, table_offset, count)
        table = table[np.argsort(table["ptr"], kind="stable")]
        entries = table[np.searchsorted(table["ptr"], images["data_ptr"]).clip(max=count - 1)]
        self.offsets, self.sizes = entries["ptr"].astype(np.int64), entries["size"].astype(np.int64)
        self.shapes = np.stack([images["height"], images["width"]], 1).astype(np.int32)
        areas = self.shapes.prod(1, np.int64)
        absurd = np.flatnonzero((areas == 0) | (areas > MAX_PIXELS) | (self.shapes.max(1) > MAX_SIDE))
        if len(absurd):
            height, width = self.shapes[absurd[0]]
            raise InputError(
                f"{self.path} is damaged or too large: image {absurd[0]} is given as {width}x{height}, but "
                f"may have 1 to {MAX_SIDE:,} pixels a side and {MAX_PIXELS:,} in all. Convert it again."
            )
        self.decoded_bytes = 3 * int(areas.sum())
        first = int(self.shapes[0, 0]), int(self.shapes[0, 1])
        self.shape: Shape | None = first if (self.shapes == first).all() else None  # Of all its images.
        raw = images["mode"] != layout.JPEG_MODE
        self.is_jpeg, self.has_jpeg = ~raw, not raw.all()
        sound = (
            (entries["ptr"] == images["data_ptr"])
            & (self.offsets >= self._pixel_region.start)
            & (self.sizes > 0)
            & (self.sizes <= self._pixel_region.stop - self.offsets)
            & (~raw | (self.sizes == 3 * areas))
        )
        if not sound.all():
            raise self.damaged(f"the index entry of image {np.argmin(sound)} is wrong")
