"""One stored image, for Pillow. The training decoder would take longer to start than a few images take."""

import io
import zlib

from PIL import Image

from fastood.beton.reader import Beton


def stored_image(beton: Beton, index: int) -> Image.Image:
    content = beton.content[beton.offsets[index] :][: beton.sizes[index]].tobytes()
    provenance = beton.catalog.provenance
    if provenance and zlib.crc32(content) != provenance.checksums[index]:
        raise beton.damaged(f"image {index} ({provenance.name(index)}) does not match its checksum")
    if beton.is_jpeg[index]:
        return Image.open(io.BytesIO(content), formats=["JPEG"]).convert("RGB")
    return Image.frombytes("RGB", tuple(beton.shapes[index, ::-1].tolist()), content)
