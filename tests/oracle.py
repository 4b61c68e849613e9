"""The slow, obvious meaning of a plan row, in torchvision's and Pillow's operations."""

import math

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as tv

from fastood.kernels import operations as op
from fastood.kernels import rows as col


def operated(picture, operation, fill):
    kind, amount, bilinear = operation[:3]
    filtered = {"interpolation": tv.InterpolationMode.BILINEAR if bilinear else tv.InterpolationMode.NEAREST}
    slant = math.degrees(math.atan(amount))
    changes = {
        op.IDENTITY: lambda image: image,
        op.SHEAR_X: lambda image: tv.affine(image, 0, [0, 0], 1, [slant, 0], center=[0, 0], **filtered),
        op.SHEAR_Y: lambda image: tv.affine(image, 0, [0, 0], 1, [0, slant], center=[0, 0], **filtered),
        op.ROTATE: lambda image: tv.rotate(image, amount, **filtered),
        op.TRANSLATE_X: lambda image: tv.affine(image, 0, [int(amount), 0], 1, [0, 0]),
        op.TRANSLATE_Y: lambda image: tv.affine(image, 0, [0, int(amount)], 1, [0, 0]),
        op.BRIGHTNESS: lambda image: tv.adjust_brightness(image, 1 + amount),
        op.CONTRAST: lambda image: tv.adjust_contrast(image, 1 + amount),
        op.SATURATION: lambda image: tv.adjust_saturation(image, 1 + amount),
        op.SHARPNESS: lambda image: tv.adjust_sharpness(image, 1 + amount),
        op.HUE: lambda image: tv.adjust_hue(image, amount),
        op.POSTERIZE: lambda image: tv.posterize(image, int(amount)),
        op.SOLARIZE: lambda image: tv.solarize(image, 255 * amount),
        op.AUTOCONTRAST: tv.autocontrast,
        op.EQUALIZE: tv.equalize,
        op.ERASE: lambda image: tv.erase(image, *map(int, operation[1:]), torch.tensor(fill).view(3, 1, 1)),
    }
    # torchvision's AugMix works on tensors, whose edges fade into black and which may lose all their bits.
    # Pillow's hues are coarse.
    if kind in (op.HUE, op.POSTERIZE) or (bilinear and op.SHEAR_X <= kind <= op.ROTATE):
        return tv.to_pil_image(changes[kind](tv.pil_to_tensor(picture)))
    return changes[kind](picture)


def after_operations(picture, operations, fill):
    versions = [picture]
    for operation in operations.tolist():
        if operation[0] == op.BRANCH:
            versions.append(versions[0])
        elif operation[0] == op.MERGE:
            mixture = np.tensordot(operation[1:], np.stack(versions), 1)
            versions = [Image.fromarray(mixture.astype(np.uint8))]
        else:
            versions[-1] = operated(versions[-1], operation, fill)
    return versions[0]


def cropped(draw, sources, shape, filter="bilinear"):
    picture = Image.fromarray(sources[draw[col.SOURCE]][draw[col.INDEX]])
    if draw[col.WINDOW]:
        window = *divmod(int(draw[col.WINDOW_CORNER]), col.PAIR), *divmod(int(draw[col.WINDOW]), col.PAIR)
        size = draw[[col.RESIZED_HEIGHT, col.RESIZED_WIDTH]].tolist()
        picture = tv.resized_crop(picture, *window, size, tv.InterpolationMode(filter))
    top, left = int(draw[col.TOP]), int(draw[col.LEFT])
    if draw[col.FLIP] & col.REFLECTED:
        margins = [picture.width - 1, picture.height - 1]
        picture, top, left = (
            tv.pad(picture, margins, padding_mode="reflect"),
            top + margins[1],
            left + margins[0],
        )
    image = tv.pil_to_tensor(tv.crop(picture, top, left, *shape))
    if draw[col.FLIP] & col.TRANSPOSED:
        image = image.transpose(1, 2)
    if draw[col.FLIP] & col.UPSIDE_DOWN:
        image = tv.vertical_flip(image)
    if draw[col.FLIP] & col.MIRRORED:
        image = tv.horizontal_flip(image)
    return image


def augmented(draw, sources, shape, filter):
    brightness, saturation = draw.view(np.float32)[[col.BRIGHTNESS, col.SATURATION]].tolist()
    image = cropped(draw, sources, shape, filter) / 255
    if draw[col.SATURATION_FIRST]:
        return tv.adjust_brightness(tv.adjust_saturation(image, saturation), brightness)
    return tv.adjust_saturation(tv.adjust_brightness(image, brightness), saturation)


def target(label, classes):
    return torch.full((classes,), 1 / classes) if label == col.UNIFORM else torch.eye(classes)[label]


def mix(rows, sources, shape, mean, std, classes, filter="bilinear"):
    images, targets = [], []
    for row in rows:
        blend, lam = row.view(np.float32)[[col.BLEND, col.LAMBDA]].tolist()
        anchor, partner = row[col.ANCHOR :], row[col.PARTNER :]
        ours, theirs = augmented(anchor, sources, shape, filter), augmented(partner, sources, shape, filter)
        image = blend * ours + (1 - blend) * theirs
        top, bottom, left, right = row[col.BOX_TOP :]
        image[:, top:bottom, left:right] = theirs[:, top:bottom, left:right]
        images.append(tv.normalize(image, list(mean), list(std)))
        targets.append(
            lam * target(anchor[col.LABEL], classes) + (1 - lam) * target(partner[col.LABEL], classes)
        )
    return torch.stack(images), torch.stack(targets)
