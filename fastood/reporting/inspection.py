"""What `fastood inspect` prints."""

from collections import Counter

from rich.tree import Tree

from fastood.beton.catalog import Catalog, ClassPath
from fastood.beton.reader import Beton
from fastood.system.preparation import range_option
from fastood.system.terminal import console, printable

SQUARE_FITS = {"stretch": "stretched", "crop": "central square", "whole": "whole and padded with black"}


def print_beton(beton: Beton, verified: bool) -> None:
    catalog, screen = beton.catalog, console()
    unlabelled = len(beton) - len(catalog.buckets.members)
    quality = f", quality {catalog.jpeg_quality}" if catalog.jpeg_quality else ""
    jpeg = f"JPEG{quality}; {beton.decoded_bytes / 1e6:,.1f} MB decoded"
    metadata = {
        "File": f"{beton.path}, {len(beton.content) / 1e6:,.1f} MB",
        "Catalog": f"format {beton.version}" if beton.version else "none; a label's digits are its name",
        "Images": f"{len(beton):,}" + (f", of which {unlabelled:,} unlabelled" if unlabelled else ""),
        "Size": beton.describe_sizes() + _resizing(catalog),
        "Stored as": jpeg if beton.has_jpeg else "raw",
        "Classes": f"{len(catalog.classes):,}",
    }
    if catalog.classes:
        counts = catalog.buckets.counts
        metadata["Classes"] += f", with {counts.min():,} to {counts.max():,} images each"
        metadata["Levels"] = " > ".join(
            f"{level} ({len({path[: depth + 1] for path in catalog.paths}):,})"
            for depth, level in enumerate(catalog.levels)
        )
    if value_range := catalog.preparation.range:
        metadata["Range"] = f"values of over 8 bits were scaled as by {range_option(value_range)}"
    if catalog.groups is not None:
        metadata["Groups"] = f"{len(set(catalog.groups.tolist())):,}, which no split parts"
    if verified:
        metadata["Verified"] = "every byte matches its checksum"
    for name, value in metadata.items():
        screen.print(f"{name:<10} {printable(value)}", soft_wrap=True)
    if catalog.classes:
        screen.print()
        screen.print(_hierarchy(catalog))


def _resizing(catalog: Catalog) -> str:
    preparation = catalog.preparation
    trimmed = f", bottom {preparation.trim_bottom} pixels cut off first" if preparation.trim_bottom else ""
    if preparation.size is None:
        return trimmed
    if preparation.shorter_side:
        return f", the centre of a shorter side of {preparation.shorter_side}, as in OpenOOD"
    if preparation.fit == "keep":
        return f", shorter side shrunk to at most {preparation.size}{trimmed}"
    return ", " + SQUARE_FITS[preparation.fit] + trimmed


def _hierarchy(catalog: Catalog) -> Tree:
    totals: Counter[ClassPath] = Counter()
    for path, count in zip(catalog.paths, catalog.buckets.counts.tolist(), strict=True):
        for depth in range(len(path)):
            totals[path[: depth + 1]] += count
    branches: dict[ClassPath, Tree] = {(): Tree("Images by class")}
    for node in sorted(totals):
        branches[node] = branches[node[:-1]].add(f"{printable(node[-1])}  {totals[node]:,}")
    return branches[()]
