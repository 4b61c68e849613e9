"""The slow, obvious meaning of a plan row, in torchvision's and Pillow's operations."""

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as tv

from fastood.kernels import rows as col


def augmented(draw, sources, shape):
    brightness, saturation = draw.view(np.float32)[[col.BRIGHTNESS, col.SATURATION]].tolist()
    picture = Image.fromarray(sources[draw[col.SOURCE]][draw[col.INDEX]])
    if draw[col.WINDOW]:
        window = *divmod(int(draw[col.WINDOW_CORNER]), col.PAIR), *divmod(int(draw[col.WINDOW]), col.PAIR)
        picture = tv.resized_crop(picture, *window, draw[[col.RESIZED_HEIGHT, col.RESIZED_WIDTH]].tolist())
    top, left = int(draw[col.TOP]), int(draw[col.LEFT])
    if draw[col.FLIP] & col.REFLECTED:
        margins = [picture.width - 1, picture.height - 1]
        picture, top, left = (
            tv.pad(picture, margins, padding_mode="reflect"),
            top + margins[1],
            left + margins[0],
        )
    image = tv.pil_to_tensor(tv.crop(picture, top, left, *shape)) / 255
    if draw[col.FLIP] & col.TRANSPOSED:
        image = image.transpose(1, 2)
    if draw[col.FLIP] & col.UPSIDE_DOWN:
        image = tv.vertical_flip(image)
    if draw[col.FLIP] & col.MIRRORED:
        image = tv.horizontal_flip(image)
    if draw[col.SATURATION_FIRST]:
        return tv.adjust_brightness(tv.adjust_saturation(image, saturation), brightness)
    return tv.adjust_saturation(tv.adjust_brightness(image, brightness), saturation)


def target(label, classes):
    return torch.full((classes,), 1 / classes) if label == col.UNIFORM else torch.eye(classes)[label]


def mix(rows, sources, shape, mean, std, classes):
    images, targets = [], []
    for row in rows:
        blend, lam = row.view(np.float32)[[col.BLEND, col.LAMBDA]].tolist()
        anchor, partner = row[col.ANCHOR :], row[col.PARTNER :]
        ours, theirs = augmented(anchor, sources, shape), augmented(partner, sources, shape)
        image = blend * ours + (1 - blend) * theirs
        top, bottom, left, right = row[col.BOX_TOP :]
        image[:, top:bottom, left:right] = theirs[:, top:bottom, left:right]
        images.append(tv.normalize(image, list(mean), list(std)))
        targets.append(
            lam * target(anchor[col.LABEL], classes) + (1 - lam) * target(partner[col.LABEL], classes)
        )
    return torch.stack(images), torch.stack(targets)
