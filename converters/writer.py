"""The one writer of betons. A converter describes its images as an `ImageSet` and hands it over."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from fastood.beton import layout
from fastood.beton.catalog import HASH_BYTES, MAX_CLASSES, Buckets, Catalog, ClassPath, Provenance
from fastood.beton.reader import Beton
from fastood.converters.encoding import Encoded, Encoder, Sample
from fastood.converters.grouping import Grouping, NearDuplicates
from fastood.converters.ranging import Ranging
from fastood.converters.workers import Workers
from fastood.images.near_duplicates import pairs_within
from fastood.images.opening import BadImage
from fastood.system.errors import InputError, listing
from fastood.system.files import atomic_write
from fastood.system.names import canonical
from fastood.system.preparation import Preparation, range_option
from fastood.system.terminal import note, printable, progress_bar

MIN_PAGE_BYTES = 1 << 21  # FFCV's smallest.
MAX_PAGE_BYTES = 1 << 31
MAX_IMAGES = 100_000_000
INDEX_BYTES = 200  # About, of an image's records and name.


class Labelling(NamedTuple):
    paths: Sequence[ClassPath]
    levels: Sequence[str]
    labels: np.ndarray  # By the label that a sample had for the time being.


@dataclass(frozen=True)
class ImageSet:
    samples: Iterable[Sample]  # Read once, in order.
    count: int
    paths: Sequence[ClassPath] = ()  # By label; none in an unlabelled set.
    levels: Sequence[str] = ("class",)
    # For a source whose classes are known only once its samples have been read.
    labelling: Callable[[], Labelling] | None = None


def write_beton(
    images: ImageSet,
    path: Path,
    preparation: Preparation = Preparation(),  # noqa: B008 (frozen)
    jpeg_quality: int | None = None,
    skip_bad: bool = False,
    workers: Workers | None = None,
    remedy: str = "Repair or remove it, or pass --skip-bad.",
    near_duplicates: NearDuplicates | bool = False,
    amend: Callable[[Catalog], Catalog] = lambda catalog: catalog,
) -> int:
    """Write `path` whole or not at all. The same images and settings give the same bytes.

    With `near_duplicates`, true or a rule, those join the groups. `amend` has the last word on
    the catalog. If `preparation` has no range and an image needs one, it is chosen. Returns how many sources
    were elongated.
    """
    _check(images, path)
    class_paths, levels = _checked_classes(images.paths, path), images.levels
    with (
        nullcontext(workers) if workers else closing(Workers()) as pool,
        atomic_write(path) as file,
        progress_bar() as bar,
    ):
        ranging = Ranging(pool, Encoder(preparation, jpeg_quality, bool(near_duplicates)), path, bar)
        task = bar.add_task(printable(path.name), total=images.count, status="")
        pages = _Pages(file, images.count, varied=preparation.fit == "keep")
        grouping = Grouping(pairs_within if near_duplicates is True else near_duplicates or None)
        with_bands, elongated = [], 0
        for sample, encoded in ranging.encode_all(images.samples, images.count):
            if not isinstance(encoded, BadImage):
                if encoded.has_extra_band:
                    with_bands.append(sample.name)
                elongated += encoded.is_elongated
                grouping.add(pages.count, sample, encoded)
                pages.append(sample, encoded)
            elif skip_bad:
                note(f"Left out {_origin(sample)}: {encoded}.")
            else:
                raise InputError(f"Cannot use {_origin(sample)}: {encoded}. {remedy}")
            bar.advance(task)
        if with_bands:
            note(f"Only the colours were taken of images with further bands: {listing(with_bands, 2)}.")
        if (chosen := ranging.encoder.preparation.range) and not preparation.range:
            note(f"Images of over 8 bits were scaled as by {range_option(chosen)}.")
            preparation = ranging.encoder.preparation
        if not pages.count:
            raise InputError(f"None of the images for {path} can be used.")
        labels = pages.samples["label"][: pages.count]
        if images.labelling:
            late = images.labelling()
            class_paths, levels = _checked_classes(late.paths, path), late.levels
            labels[:] = late.labels[labels]
        buckets = Buckets.of(labels, len(class_paths))
        levels = tuple(map(canonical, levels))
        catalog = Catalog(levels, class_paths, buckets, preparation, jpeg_quality, pages.provenance())
        pages.finish(amend(replace(catalog, groups=grouping.group_ids(catalog))))
    left_out = f", {images.count - pages.count:,} left out" if pages.count < images.count else ""
    classes = f"{np.count_nonzero(buckets.counts):,} classes" if class_paths else "no labels"
    note(f"Wrote {path}: {pages.count:,} images{left_out}, {classes}, {path.stat().st_size / 1e6:,.1f} MB.")
    return elongated


def replace_catalog(beton: Beton, catalog: Catalog) -> None:
    """Write the file again with the same images. `beton` itself goes on reading the old one."""
    head = np.array(beton.content[: layout.SAMPLES_OFFSET + len(beton) * layout.SAMPLE.itemsize])
    end = int(_locator(head)["catalog_offset"][0])
    with atomic_write(beton.path) as file:
        file.write(beton.content[:end].data)
        _write_index(file, head, catalog, beton.content[-len(beton) * layout.ALLOCATION.itemsize :].tobytes())


def _locator(head: np.ndarray) -> np.ndarray:
    return head[layout.LOCATOR_OFFSET :][: layout.LOCATOR.itemsize].view(layout.LOCATOR)


def _write_index(file: BinaryIO, head: np.ndarray, catalog: Catalog, allocations: bytes) -> None:
    """`file` stands at the end of the images. `head` is all that precedes them."""
    end, catalog_bytes = file.tell(), catalog.to_bytes()
    tail = np.frombuffer(catalog_bytes + allocations, np.uint8)
    head[: layout.HEADER.itemsize].view(layout.HEADER)["alloc_table_ptr"] = end + len(catalog_bytes)
    _locator(head)[0] = layout.MAGIC, catalog.version, end, len(catalog_bytes), end + len(tail), 0
    head[layout.DIGEST_BYTES] = np.frombuffer(layout.index_digest(head, tail), np.uint8)
    file.write(tail.data)
    file.seek(0)
    file.write(head.data)


def note_cropping(elongated: int, preparation: Preparation) -> None:
    if elongated and preparation.size and preparation.fit == "crop":
        note(
            f"Warning: {elongated:,} images are so wide or tall that their central squares lack over a "
            "quarter of them. If their ends matter, pass --fit whole."
        )


def stored_bytes(count: int, image_bytes: int) -> int:
    """About, of a beton of images of that size, with the padding of its pages."""
    page = _page_bytes(image_bytes)
    return count * (page // (page // max(1, image_bytes)) + INDEX_BYTES)


def _page_bytes(image_bytes: int) -> int:
    """Eight images or more to a page keep the padding small."""
    return max(MIN_PAGE_BYTES, min(1 << (8 * image_bytes).bit_length(), MAX_PAGE_BYTES))


def _origin(sample: Sample) -> str:
    return str(sample.image) if isinstance(sample.image, Path) else sample.name


def _check(images: ImageSet, path: Path) -> None:
    if path.suffix != ".beton" and path.is_file():
        raise InputError(f"{path} exists and is not a .beton file. Choose another name for the output.")
    if not 0 < images.count <= MAX_IMAGES:
        raise InputError(f"{path} would hold {images.count:,} images; a beton holds 1 to {MAX_IMAGES:,}.")


def _checked_classes(paths: Sequence[ClassPath], path: Path) -> tuple[ClassPath, ...]:
    class_paths = tuple(tuple(map(canonical, class_path)) for class_path in paths)
    if len(class_paths) > MAX_CLASSES:
        raise InputError(f"{path} would have {len(class_paths):,} classes; the limit is {MAX_CLASSES:,}.")
    uses = Counter(class_path[-1] for class_path in class_paths)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"Two classes are named {listing(repeated)}. Give each class a name of its own.")
    return class_paths


class _Pages:
    """Appends images to a file so that none crosses a page, as FFCV's page cache requires."""

    def __init__(self, file: BinaryIO, capacity: int, varied: bool) -> None:
        self.file, self.varied, self.count = file, varied, 0
        self.page_size = MIN_PAGE_BYTES
        self.samples = np.zeros(capacity, layout.SAMPLE)
        self.allocations = np.zeros(capacity, layout.ALLOCATION)
        self.checksums = np.zeros(capacity, np.uint32)
        self.name_offsets = np.zeros(capacity + 1, np.int64)
        self.names, self.hashes = bytearray(), bytearray()
        self.end = file.seek(layout.SAMPLES_OFFSET + self.samples.nbytes)

    def append(self, sample: Sample, image: Encoded) -> None:
        if self.count == 0:
            self.first, self.shape = _origin(sample), (image.height, image.width)
        elif (image.height, image.width) != self.shape and not self.varied:
            raise InputError(
                f"{_origin(sample)} is {image.width}x{image.height}, but {self.first} is "
                f"{self.shape[1]}x{self.shape[0]}. Pass --size N to give all images one size, "
                "or --fit keep to keep their shapes."
            )
        most = len(image.content) if self.varied else image.height * image.width * 3
        self.page_size = max(self.page_size, _page_bytes(most))  # A larger page holds whole smaller ones.
        size, room = len(image.content), -self.end % self.page_size
        if size > room:
            self.end += self.file.write(bytes(room))
        mode = layout.JPEG_MODE if image.is_jpeg else layout.RAW_MODE
        self.samples[self.count] = (mode, image.width, image.height, self.end), sample.label
        self.allocations[self.count] = self.count, self.end, size
        self.checksums[self.count] = zlib.crc32(image.content)
        self.hashes += image.content_hash
        self.names += sample.name.encode(errors="surrogateescape")
        self.end += self.file.write(image.content)
        self.count += 1
        self.name_offsets[self.count] = len(self.names)

    def provenance(self) -> Provenance:
        return Provenance(
            name_offsets=self.name_offsets[: self.count + 1],
            name_bytes=np.frombuffer(self.names, np.uint8),
            content_hashes=np.frombuffer(self.hashes, np.uint8).reshape(-1, HASH_BYTES),
            checksums=self.checksums[: self.count],
        )

    def finish(self, catalog: Catalog) -> None:
        head = np.zeros(layout.SAMPLES_OFFSET + self.count * layout.SAMPLE.itemsize, np.uint8)
        header = head[: layout.HEADER.itemsize].view(layout.HEADER)
        header[0] = layout.FFCV_VERSION, 2, self.page_size, self.count, 0
        fields = head[layout.HEADER.itemsize : layout.SAMPLES_OFFSET].view(layout.FIELD)
        fields["type_id"], fields["name"] = (layout.IMAGE_TYPE, layout.INT_TYPE), (b"image", b"label")
        # Field by field, since assigning whole records may copy stray bytes into their padding.
        records = head[layout.SAMPLES_OFFSET :].view(layout.SAMPLE)
        for name in ("image", "label"):
            records[name] = self.samples[name][: self.count]
        _write_index(self.file, head, catalog, self.allocations[: self.count].tobytes())
