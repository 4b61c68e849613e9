"""A plan row: all that the kernel needs to make one network input and its target.

A row is `ROW` int32 values. Those marked float hold the bits of a float32, so that an epoch's plan is one
array and one upload. numba's disk cache keeps these numbers: after changing one, clear `__pycache__`.
"""

# A draw: one stored image and its augmentation. A window of it is resized, then cropped, turned and jittered.
SOURCE = 0  # KNOWN or OUTLIER.
INDEX = 1  # In that source's pack.
LABEL = 2  # A column of the targets, or UNIFORM.
TOP, LEFT = 3, 4  # The crop's corner in the resized window. What lies outside that is black.
FLIP = 5  # REFLECTED, TRANSPOSED, UPSIDE_DOWN and MIRRORED, applied in that order.
SATURATION_FIRST = 6  # The order of the two jitters, which matters where they clip.
# In its place, in a run with operations, which then do all the jitter: what chooses them, or 0 for none.
SEED = 6
BRIGHTNESS, SATURATION = 7, 8  # Float factors; 1 changes nothing.
# Each a pair, to keep an epoch's plan small. A WINDOW of 0 is the whole image, as it is stored.
WINDOW_CORNER, WINDOW = 9, 10  # Top and left; height and width.
RESIZED_HEIGHT, RESIZED_WIDTH = 11, 12
DRAW = 13

# A row: two draws and how they mix. An unmixed row is its own partner.
ANCHOR, PARTNER = 0, DRAW
BLEND = 26  # Float: the anchor's weight in the pixels outside the box.
LAMBDA = 27  # Float: the anchor's weight in the target.
BOX_TOP, BOX_BOTTOM, BOX_LEFT, BOX_RIGHT = 28, 29, 30, 31  # Half-open; the partner fills it.
ROW = 32

PAIR = 1 << 16  # The pair (a, b) is a * PAIR + b.
MIRRORED, UPSIDE_DOWN, TRANSPOSED = 1, 2, 4
REFLECTED = 8  # The window's reflections surround it. They must be of pixels that are in the crop.
KNOWN, OUTLIER = 0, 1
UNIFORM = -1

# torchvision's weights of red, green and blue in grey.
GREY = (0.2989, 0.587, 0.114)
