"""The colours that pretrained weights expect of their input. Sizes and crops are the recipe's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastood.models.backbones import pretrained_config
from fastood.models.hub_files import HUB, hub_file, using_transformers
from fastood.system.errors import InputError, first_line

# Black and the primaries give each channel's line, and the last colour checks it.
PROBES = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255], [40, 130, 190]])
PROBE_SIZE = 48, 32  # Not square, so that padding shows.
# A processor's switches that the probes measure, or that leave an RGB image's colours alone.
KNOWN_STEPS = {
    "do_center_crop",
    "do_convert_annotations",
    "do_convert_rgb",
    "do_flip_channel_order",
    "do_normalize",
    "do_pad",
    "do_reduce_labels",
    "do_rescale",
    "do_resize",
}


@dataclass(frozen=True)
class Colours:
    """Red, green and blue from 0 to 1 are normalised, and then reversed if `bgr`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False


class UnusableProcessor(InputError):
    def __init__(self, name: str, fault: str) -> None:
        self.fault = f"fastood cannot prepare images as the processor of {name} does: it {fault}"
        super().__init__(
            f"model.name: {self.fault} Name another model, or set data.mean and data.std to do without it."
        )


def pretrained_colours(name: str, revision: str | None = None) -> Colours | None:
    """None if the weights do not say."""
    if not name.startswith(HUB):
        config = pretrained_config(name)
        return Colours(tuple(config.mean), tuple(config.std)) if config and len(config.mean) == 3 else None
    with using_transformers(name):
        source = name.removeprefix(HUB)
        for file_name in ("preprocessor_config.json", "processor_config.json"):
            if file := hub_file(source, file_name, revision):
                return _measured(name, file.parent)
    return None


def _measured(name: str, folder: Path) -> Colours:
    """Processors read the same keys in different ways, so it is run on flat colours and its answers read."""
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        images = [Image.new("RGB", PROBE_SIZE, tuple(colour)) for colour in PROBES.tolist()]
        pixels = np.concatenate([processor(each, return_tensors="pt")["pixel_values"] for each in images])
    except Exception as error:  # Each processor fails in its own way.
        raise UnusableProcessor(name, f"fails with: {first_line(error)}") from error
    steps = [key for key, value in processor.to_dict().items() if key.startswith("do_") and value]
    if unknown := sorted(set(steps) - KNOWN_STEPS):
        raise UnusableProcessor(name, f"has the step {unknown[0]}.")
    if pixels.ndim != 4 or pixels.shape[:2] != (len(PROBES), 3):
        raise UnusableProcessor(name, "cuts an image into patches or tiles.")

    answers = pixels.astype(np.float64)
    bgr = bool(np.abs(answers[1] - answers[0]).mean((1, 2)).argmax() == 2)
    answers = answers[:, ::-1] if bgr else answers
    flat = np.median(answers, (2, 3))
    slope = (flat[1:4] - flat[0]).diagonal()
    expected = flat[0] + slope * PROBES / 255
    if slope.min() <= 0 or np.abs(answers - expected[..., None, None]).max() > slope.max() / 200:
        raise UnusableProcessor(name, "pads an image, or does more to its colours than to normalise them.")
    mean = _figures(-flat[0] / slope, getattr(processor, "image_mean", None))
    return Colours(mean, _figures(1 / slope, getattr(processor, "image_std", None)), bgr)


def _figures(measured: np.ndarray, stated: Any) -> tuple[float, ...]:
    """The processor's own where they hold, since those are free of float32's rounding."""
    if np.shape(stated) == (3,) and np.allclose(measured, stated, atol=1e-5):
        return tuple(map(float, stated))
    return tuple(float(f"{each:.6g}") + 0.0 for each in measured)  # The sum turns -0.0 into 0.0.
