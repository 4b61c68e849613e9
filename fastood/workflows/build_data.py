"""The betons in a built run's own `data/`. No call replaces one that holds other images than it would."""

from dataclasses import replace
from pathlib import Path

from fastood.beton.reader import Beton
from fastood.converters.writer import ImageSet, note_cropping, write_beton
from fastood.recipe.keys import dotted
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import write_bytes
from fastood.system.preparation import Preparation

MARKER = ".from-fastood-build"


def convert_for(run: Run, sets: dict[str, ImageSet], preparation: Preparation, skip_bad: bool) -> None:
    """For a process that has the run's lock."""
    paths = {name: run.folder / "data" / f"{name}.beton" for name in sets}
    if run.holds_work:
        for name, images in sets.items():
            _restore(run, images, paths[name], preparation, skip_bad)
        return
    marker = run.folder / "data" / MARKER
    if not marker.exists() and (own := [path for path in paths.values() if path.exists()]):
        raise InputError(f"{own[0]} is not from `fastood build`, and would be replaced. Name another folder.")
    write_bytes(marker, b"")
    for name, images in sets.items():
        elongated = write_beton(
            images, paths[name], preparation, skip_bad=skip_bad, near_copies=name == "photos"
        )
        note_cropping(elongated if name == "photos" else 0, preparation)


def _restore(run: Run, images: ImageSet, path: Path, preparation: Preparation, skip_bad: bool) -> None:
    """A run keeps the images that it began with, each set in its own role."""
    keys = dotted(run.recipe())
    wanted = {
        fingerprint
        for key, fingerprint in run.record()["data"].items()
        if Path(str(keys.get(key))).name == path.name
    }
    again, images = path.with_suffix(".again.beton"), replace(images, samples=list(images.samples))
    try:
        # Runs of format 2 have no groups of near copies.
        for near_copies in ([True, False] if path.stem == "photos" else [False]) if wanted else []:
            write_beton(images, again, preparation, skip_bad=skip_bad, near_copies=near_copies)
            if Beton(again).fingerprint in wanted:
                again.replace(path)
                return
    finally:
        again.unlink(missing_ok=True)
    raise InputError(
        f"{run.folder} was built from other images ({path.stem}), or with another --size or --fit. "
        "Name a new folder."
    )
