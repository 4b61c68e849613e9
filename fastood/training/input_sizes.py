"""Whether a network takes the sizes that it will train at. It was built for evaluation's."""

from collections.abc import Iterable

import torch

from fastood.models.classifier import Classifier
from fastood.system.copying import copy_of
from fastood.system.errors import InputError, first_line
from fastood.system.preparation import Shape


def check_input_sizes(classifier: Classifier, shapes: Iterable[Shape], evaluated: Shape) -> None:
    for shape in sorted(set(shapes) - {evaluated}):
        try:
            with torch.no_grad():
                copy_of(classifier).cpu().eval()(torch.zeros(2, 3, *shape))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"The model takes {evaluated[1]}x{evaluated[0]} images, but not {shape[1]}x{shape[0]}: "
                f"{first_line(error)} Change data.augment.first_crop and data.augment.test_crop, or leave "
                "them out if it takes only one size."
            ) from error
