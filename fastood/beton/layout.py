"""The bytes of a beton: FFCV's format 2, and the locator through which it holds a catalog.

Importing ffcv takes ten seconds and its reader trusts the file, so the few records are stated here.
The tests hold them to ffcv's own.
"""

import hashlib

import numpy as np

FFCV_VERSION = 2
CATALOG_VERSION = 5  # The latest. A file has the lowest that can say all of it.
MAGIC = b"FASTOOD\n"

HEADER = np.dtype(
    [
        ("version", "<u2"),
        ("num_fields", "<u2"),
        ("page_size", "<u4"),
        ("num_samples", "<u8"),
        ("alloc_table_ptr", "<u8"),
    ]
)
FIELD = np.dtype([("type_id", "<u1"), ("name", "S16"), ("arguments", "<u1", (1024,))])
ALLOCATION = np.dtype([("sample_id", "<u8"), ("ptr", "<u8"), ("size", "<u8")])
IMAGE = np.dtype([("mode", "<u1"), ("width", "<u2"), ("height", "<u2"), ("data_ptr", "<u8")])
JPEG_MODE, RAW_MODE = 0, 1

INT_TYPE, IMAGE_TYPE = 1, 2
_SPAN = np.dtype([("ptr", "<u8"), ("size", "<u8")])
# What each of FFCV's field types keeps in a sample's record, by type id.
FIELD_RECORDS: dict[int, np.dtype] = {
    0: np.dtype("<f8"),
    INT_TYPE: np.dtype("<i8"),
    IMAGE_TYPE: IMAGE,
    3: _SPAN,
    4: np.dtype("<u8"),
    5: _SPAN,
    6: np.dtype("<u8"),
}
SAMPLE = np.dtype([("image", IMAGE), ("label", "<i8")], align=True)

# Kept in the label field's argument bytes, which FFCV writes as zeros and never reads.
LOCATOR = np.dtype(
    [
        ("magic", "S8"),
        ("version", "<u8"),
        ("catalog_offset", "<u8"),
        ("catalog_size", "<u8"),
        ("file_size", "<u8"),
        ("digest", "<u1", (32,)),
    ]
)
LOCATOR_OFFSET = HEADER.itemsize + 2 * FIELD.itemsize - FIELD["arguments"].itemsize
SAMPLES_OFFSET = HEADER.itemsize + 2 * FIELD.itemsize
DIGEST_BYTES = slice(LOCATOR_OFFSET + LOCATOR.itemsize - 32, LOCATOR_OFFSET + LOCATOR.itemsize)


def index_digest(head: np.ndarray, tail: np.ndarray) -> bytes:
    """SHA-256 of all that lies before the pixels, less the digest itself, and of all that follows them."""
    digest = hashlib.sha256(head[: DIGEST_BYTES.start].data)
    digest.update(head[DIGEST_BYTES.stop :].data)
    digest.update(tail.data)
    return digest.digest()
