import numpy as np
import pytest
from PIL import Image

from fastood.kernels import operations as op
from tests import oracle
from tests.support import after_our_operations, random_images

FILL = (120, 110, 100)
SHAPES = [(32, 32), (37, 53), (45, 19), (2, 3), (1, 1)]
EXACT = {
    "shear x": [(op.SHEAR_X, amount) for amount in (-0.99, -0.09, 0.31)],
    "shear y": [(op.SHEAR_Y, amount) for amount in (-0.99, -0.09, 0.31)],
    "rotate": [(op.ROTATE, amount) for amount in (-134, -9, 0, 4.5, 31, 180)],
    "translate x": [(op.TRANSLATE_X, amount) for amount in (-60, -4.7, 0.5, 13.2, 32)],
    "translate y": [(op.TRANSLATE_Y, amount) for amount in (-60, -4.7, 0.5, 13.2, 32)],
    "posterize": [(op.POSTERIZE, bits) for bits in (0, 2, 7, 8)],
    "solarize": [(op.SOLARIZE, threshold) for threshold in (0, 0.7, 1)],
    "equalize": [(op.EQUALIZE,)],
    "greyscale": [(op.SATURATION, -1)],
    "identity": [(op.IDENTITY,)],
}
WITHIN_A_LEVEL = {
    "brightness": [(op.BRIGHTNESS, amount) for amount in (-0.99, -0.27, 0.27, 2)],
    "contrast": [(op.CONTRAST, amount) for amount in (-0.99, -0.27, 0.27, 2)],
    "saturation": [(op.SATURATION, amount) for amount in (-0.99, -0.27, 0.27, 2)],
    "sharpness": [(op.SHARPNESS, amount) for amount in (-0.99, -0.27, 0.99)],
    "autocontrast": [(op.AUTOCONTRAST,)],
    "hue": [(op.HUE, turns) for turns in (-0.5, -0.1, 0.03, 0.4)],
}
BILINEAR = [
    *((kind, slope, 1) for kind in (op.SHEAR_X, op.SHEAR_Y) for slope in (-0.3, 0.07, 0.3)),
    *((op.ROTATE, degrees, 1) for degrees in (6.7, -30)),
]


def listed(*operations):
    return np.array([[*each, *[0] * (op.OPERATION - len(each))] for each in operations], np.float64)


def greatest_difference(operations, shapes=SHAPES):
    """Over noise, dim noise and a flat colour."""
    differences = []
    for shape in shapes:
        noise = random_images(1, 0, *shape)[0]
        for image in (noise, noise // np.uint8([2, 3, 9]) + 20, np.full_like(noise, 90)):
            expected = oracle.after_operations(Image.fromarray(image), operations, FILL)
            differences.append(
                np.abs(after_our_operations(operations, image, FILL) - np.asarray(expected, int)).max()
            )
    return max(differences)


@pytest.mark.parametrize("name", EXACT)
def test_an_operation_gives_torchvision_s_bytes(name):
    assert max(greatest_difference(listed(each)) for each in EXACT[name]) == 0


@pytest.mark.parametrize("name", WITHIN_A_LEVEL)
def test_a_change_of_colour_is_within_a_level_of_torchvision_s(name):
    assert max(greatest_difference(listed(each)) for each in WITHIN_A_LEVEL[name]) <= 1


@pytest.mark.parametrize("operation", BILINEAR)
def test_a_bilinear_map_is_within_two_levels_of_torchvision_s(operation):
    assert greatest_difference(listed(operation)) <= 2


@pytest.mark.parametrize("box", [(3, 5, 10, 14), (0, 0, 1, 1), (4, 4, 0, 3)])
def test_erasing_fills_its_box(box):
    assert greatest_difference(listed((op.ERASE, *box)), SHAPES[:3]) == 0


def test_chains_begin_from_the_image_and_are_blended_with_it():
    operations = listed(
        (op.TRANSLATE_Y, 2),
        *[(op.BRANCH, 0), (op.SOLARIZE, 0.5), (op.ROTATE, 20)],
        *[(op.BRANCH, 1), (op.EQUALIZE,)],
        *[(op.BRANCH, 2), (op.SHEAR_Y, 0.2)],
        (op.MERGE, 0.4, 0.1, 0.2, 0.3),
        (op.TRANSLATE_X, 1),
    )
    assert greatest_difference(operations) <= 2
