"""A reader for the TIFFs of 12-bit and 16-bit greys that Pillow's table of layouts lacks."""

from PIL.TiffImagePlugin import BITSPERSAMPLE, II, PHOTOMETRIC_INTERPRETATION, TiffImageFile

from fastood.images.rendering import WHITE_IS_ZERO

BLACK_IS_ZERO = 1


class DeepGreyTiff(TiffImageFile):
    """While Pillow chooses a decoder, the file poses as one that it knows and whose bytes unpack alike."""

    def _setup(self) -> None:
        tags = self.tag_v2
        bits, shade, order = tags.get(BITSPERSAMPLE), tags.get(PHOTOMETRIC_INTERPRETATION), tags.prefix
        if bits not in ((12,), (16,)) or shade not in (None, WHITE_IS_ZERO, BLACK_IS_ZERO):
            raise SyntaxError("not deep greys")
        tags[PHOTOMETRIC_INTERPRETATION] = BLACK_IS_ZERO
        if bits == (12,):  # They are packed in one way, whatever the file's byte order.
            tags._prefix = II
        super()._setup()
        tags._prefix = order
        if shade == WHITE_IS_ZERO:
            tags[PHOTOMETRIC_INTERPRETATION] = shade
