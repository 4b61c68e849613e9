"""Known and novel images that are in none of the toy sets."""

import numpy as np

from tests.support import PATHS, coloured_images, random_images

KNOWN_PATHS = [path for path in PATHS if path[-1] not in ("fox", "oak")]
VALIDATION = coloured_images(KNOWN_PATHS, 8, 7)
# Nearly the known colours, so that no setting separates them wholly.
NOVEL = (0.9 * coloured_images(KNOWN_PATHS, 5, 8)[0] + 0.1 * random_images(20, 9)).astype(np.uint8)
