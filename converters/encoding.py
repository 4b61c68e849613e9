"""Decoding, resizing and encoding on all cores, in order and in bounded memory."""

import hashlib
import io
import multiprocessing
import os
import signal
import struct
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import simplejpeg
from joblib import cpu_count
from PIL import Image

from fastood.beton import reader
from fastood.beton.catalog import HASH_BYTES, UNLABELLED
from fastood.images.opening import BadImage, ImageSource, open_rgb, resize
from fastood.system.preparation import Preparation

MAX_SIDE = 4096
JPEG_START = b"\xff\xd8\xff"
PLAIN_COLOURS = ("Gray", "YCbCr", "RGB")  # FFCV cannot decode CMYK.
CHUNK_BYTES = 4 << 20
MAX_CHUNK = 128
# Fewer images than this are done before the workers would have started.
MIN_POOLED = 32


class Sample(NamedTuple):
    name: str  # Recorded in the catalog; usually the path below the source folder.
    image: ImageSource
    label: int = UNLABELLED
    box: tuple[int, int, int, int] | None = None  # Left, top, right, bottom; clipped to the image.


class Encoded(NamedTuple):
    content: bytes
    height: int
    width: int
    content_hash: bytes


@dataclass(frozen=True)
class Encoder:
    preparation: Preparation
    jpeg_quality: int | None

    def encode(self, sample: Sample) -> Encoded:
        image = open_rgb(sample.image)
        if sample.box:
            left, top, right, bottom = sample.box
            box = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
            if box[0] >= box[2] or box[1] >= box[3]:
                raise BadImage(f"the box {sample.box} holds none of its pixels")
            image = image.crop(box)
        # Hashed before resizing, so that one image is recognised in files of any size or quality.
        shown = struct.pack("<II", image.height, image.width) + image.tobytes()
        content_hash = hashlib.blake2b(shown, digest_size=HASH_BYTES).digest()
        whole, image, keeps_shape = (
            image.size,
            resize(image, self.preparation),
            self.preparation.fit == "keep",
        )
        if keeps_shape and (image.width * image.height > MAX_SIDE**2 or max(image.size) > reader.MAX_SIDE):
            raise BadImage(
                f"a stored image has at most {MAX_SIDE**2:,} pixels and {reader.MAX_SIDE:,} a side, "
                "so it needs a smaller --size"
            )
        if not keeps_shape and max(image.size) > MAX_SIDE:
            raise BadImage(f"a stored image is at most {MAX_SIDE} pixels a side, so it needs --size")
        if self.jpeg_quality is None:
            return Encoded(image.tobytes(), image.height, image.width, content_hash)
        if keeps_shape and image.size == whole and (original := _original_jpeg(sample.image, image)):
            return Encoded(original, image.height, image.width, content_hash)
        buffer = io.BytesIO()
        image.info.clear()
        image.save(buffer, "JPEG", quality=self.jpeg_quality)
        return Encoded(buffer.getvalue(), image.height, image.width, content_hash)

    def encode_chunk(self, samples: list[Sample]) -> list[Encoded | BadImage]:
        results: list[Encoded | BadImage] = []
        for sample in samples:
            try:
                results.append(self.encode(sample))
            except BadImage as fault:
                results.append(fault)
        return results

    def encode_all(
        self, samples: Iterable[Sample], count: int
    ) -> Generator[tuple[Sample, Encoded | BadImage], None, None]:
        remaining, workers = iter(samples), cpu_count()
        if workers == 1 or count < MIN_POOLED:
            for sample in remaining:
                yield sample, self.encode_chunk([sample])[0]
            return
        pending: deque[tuple[list[Sample], Future[list[Encoded | BadImage]]]] = deque()
        chunk_size = 1  # Until an image has shown how many fit in a chunk.
        # Spawned, since forking a process that has run OpenMP code can hang.
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
        try:
            while True:
                while len(pending) < 3 * workers and (chunk := list(islice(remaining, chunk_size))):
                    pending.append((chunk, pool.submit(self.encode_chunk, chunk)))
                if not pending:
                    return
                chunk, future = pending.popleft()
                results = future.result()
                if isinstance(first := results[0], Encoded):
                    fitting = CHUNK_BYTES // (first.height * first.width * 3)
                    chunk_size = max(1, min(fitting, MAX_CHUNK, count // (4 * workers)))
                yield from zip(chunk, results, strict=True)
        finally:
            pool.shutdown(cancel_futures=True)


def _original_jpeg(source: ImageSource, seen: Image.Image) -> bytes | None:
    """The source's own bytes, if they are a sound JPEG that shows `seen` without turning or a profile."""
    if isinstance(source, np.ndarray):
        return None
    content = source if isinstance(source, bytes) else source.read_bytes()
    with suppress(ValueError):
        if content.startswith(JPEG_START) and simplejpeg.decode_jpeg_header(content)[2] in PLAIN_COLOURS:
            plain, wanted = simplejpeg.decode_jpeg(content), np.asarray(seen)
            # Applying an sRGB profile moves a few pixels by one level.
            if plain.shape == wanted.shape and np.abs(plain.astype(np.int16) - wanted).max() <= 1:
                return content
    return None


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()
