"""Images that are in nobody's classes, for a user who has no outliers."""

import numpy as np


def photo_crops(count: int, sides: range) -> list[np.ndarray]:
    """Squares from scikit-learn's two photographs, the same on every call."""
    from sklearn.datasets import load_sample_images

    photos, random, crops = load_sample_images().images, np.random.RandomState(0), []
    for number in range(count):
        photo, side = photos[number % len(photos)], random.randint(sides.start, sides.stop)
        top, left = (random.randint(length - side) for length in photo.shape[:2])
        crops.append(photo[top : top + side, left : left + side])
    return crops
