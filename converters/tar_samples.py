"""Gathers the files of a tar into samples. As in the webdataset library, a key ends at the first dot."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastood.converters.tars import Member
from fastood.images.finding import LITTER
from fastood.images.opening import SUFFIXES

IMAGE_FIELDS = {suffix[1:] for suffix in SUFFIXES} | {"img", "image"}  # The library knows these two as well.
LIBRARY_METADATA = re.compile(r"__[^/]*__($|/)")
# An image of such a field, as in 1.mask.png, describes the sample's own image.
AUXILIARY = re.compile(r"(?<![a-z])(mask|seg|segmentation|depth|label|gt|thumb|thumbnail)s?(?![a-z]).*\.")


class TarSample(NamedTuple):
    key: str
    fields: dict[str, Member]  # By what follows the key's dot, in lower case and without .gz.


def last_suffix(name: str) -> str:
    """Give what says how a file is encoded. The library compresses a field whose name ends in .gz."""
    return name.lower().removesuffix(".gz").rpartition(".")[2]


def is_image(name: str) -> bool:
    return last_suffix(name) in IMAGE_FIELDS


def gather(members: Sequence[Member], image_field: str | None) -> list[TarSample]:
    """Give the samples in their order. The files of one sample need not be neighbours."""
    members = [member for member in members if _belongs_to_a_sample(member.name)]
    keys = _keys([member.name for member in members], image_field)
    samples: list[TarSample] = []
    for member, key in zip(members, keys, strict=True):
        field = member.name[len(key) + 1 :].lower().removesuffix(".gz")
        if not samples or samples[-1].key != key or field in samples[-1].fields:
            samples.append(TarSample(key, {}))
        samples[-1].fields[field] = member
    return _joined(samples)


def _belongs_to_a_sample(name: str) -> bool:
    *folders, base = name.split("/")
    if base.find(".") < 1 or LIBRARY_METADATA.match(name):  # A hidden file, such as ._1.jpg, has no key.
        return False
    return LITTER.isdisjoint(map(str.lower, [*folders, base]))


def _keys(names: Sequence[str], image_field: str | None) -> list[str]:
    """Give each name's key. The dots of cat.0.png beside cat.0.cls are part of the key."""
    keys = [name[: name.index(".", name.rfind("/") + 1)] for name in names]
    stems = [name.removesuffix(".gz").rpartition(".")[0] for name in names]
    if keys == stems:
        return keys
    with_plain_field = {key for key, stem in zip(keys, stems, strict=True) if key == stem}
    with_notes = {stem for name, stem in zip(names, stems, strict=True) if not is_image(name)}
    dotted = set()
    for name, key, stem in zip(names, keys, stems, strict=True):
        field = name[len(key) + 1 :].lower()
        if key == stem or not is_image(name) or field == image_field or AUXILIARY.search(field):
            continue
        is_numbered = key not in with_plain_field and re.search(r"\d", stem[len(key) :])
        if stem in with_notes or is_numbered:
            dotted.add(stem)
    return [_longest_key(stem, key, dotted) for key, stem in zip(keys, stems, strict=True)]


def _longest_key(stem: str, key: str, dotted: set[str]) -> str:
    while len(stem) > len(key):
        if stem in dotted:
            return stem
        stem = stem.rpartition(".")[0]
    return key


def _joined(samples: list[TarSample]) -> list[TarSample]:
    """Join the scattered parts of a key, unless a field comes twice, as it may in joined archives."""
    by_key = defaultdict(list)
    for sample in samples:
        by_key[sample.key].append(sample)
    for parts in by_key.values():
        if len(parts) == 1:
            continue
        counts = Counter(field for part in parts for field in part.fields)
        if max(counts.values()) == 1:
            # The image's place counts, so that the images can be read in one pass.
            first = next((part for part in parts if any(map(is_image, part.fields))), parts[0])
            for part in parts:
                if part is not first:
                    first.fields.update(part.fields)
                    part.fields.clear()
    return [sample for sample in samples if sample.fields]
