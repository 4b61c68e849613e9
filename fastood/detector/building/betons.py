"""The betons in a built run's own `data/`. No call replaces one that holds other images than it would."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastood.beton.reader import Beton
from fastood.converters.grouping import NearDuplicates
from fastood.converters.reusing import Reusing
from fastood.converters.writer import ImageSet, Sides, note_cropping, write_beton
from fastood.detector.building.update import Earlier
from fastood.detector.manifests import manifest_of
from fastood.models.weights import read_model
from fastood.recipe.keys import dotted
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import write_bytes
from fastood.system.preparation import Preparation

MARKER = ".from-fastood-build"


def convert_for(
    run: Run, sets: dict[str, ImageSet], preparation: Preparation, skip_bad: bool, earlier: Earlier | None
) -> None:
    """For a process that has the run's lock."""
    sets = {"photos": sets["photos"], **sets}  # They come first, since the others take their range.
    paths = {name: run.folder / "data" / f"{name}.beton" for name in sets}
    sides: Sides = earlier.manifest.sides_for if earlier else lambda _: None

    def write(name: str, images: ImageSet, path: Path, near_duplicates: NearDuplicates | bool) -> Reusing:
        shared = preparation.range if name == "photos" else Beton(paths["photos"]).catalog.preparation.range
        with closing(Reusing(earlier.beton(name) if earlier else None)) as workers:
            options: dict[str, Any] = {"sides": sides} if name == "photos" else {}
            elongated = write_beton(
                images,
                path,
                replace(preparation, range=shared),
                skip_bad=skip_bad,
                workers=workers,
                near_duplicates=near_duplicates,
                **options,
            )
        note_cropping(elongated if name == "photos" and not run.holds_work else 0, preparation)
        return workers

    if run.holds_work:
        reduced, legacy = _earlier_decoding(run, paths["photos"])
        preparation = replace(preparation, reduced=reduced, legacy=legacy)
        if run.manifest_file.exists():  # The earlier run may be gone.
            sides = partial(manifest_of(run).sides_for, only_tied=True)
        for name, images in sets.items():
            _restore(run, paths[name], partial(write, name, replace(images, samples=list(images.samples))))
        return
    marker = run.folder / "data" / MARKER
    if not marker.exists() and (own := [path for path in paths.values() if path.exists()]):
        raise InputError(f"{own[0]} is not from `fastood build`, and would be replaced. Name another folder.")
    write_bytes(marker, b"")
    for name, images in sets.items():
        write(name, images, paths[name], name == "photos").save_beside(paths[name])


def _earlier_decoding(run: Run, photos: Path) -> tuple[bool, bool]:
    """The `reduced` and `legacy` of a run's preparation, which go by the format that it was begun in."""
    if run.model_file.exists():
        preparation = read_model(run.model_file)[1].preprocessing.preparation
        return preparation.reduced, preparation.legacy
    version = run.record()["format"]
    reduced = Beton(photos).catalog.preparation.reduced if photos.exists() else version > 3
    return reduced, version <= 4


def _restore(run: Run, path: Path, write: Callable[[Path, NearDuplicates | bool], object]) -> None:
    """A run keeps the images that it began with, each set in its own role."""
    keys = dotted(run.recipe())
    wanted = {
        fingerprint
        for key, fingerprint in run.record()["data"].items()
        if Path(str(keys.get(key))).name == path.name
    }
    again = path.with_suffix(".again.beton")
    try:
        # Formats 3 and 4 found near duplicates by another rule, and format 2 found none.
        rules: list[NearDuplicates | bool] = (
            [True, migrate.near_duplicates, False] if path.stem == "photos" else [False]
        )
        for near_duplicates in rules if wanted else []:
            write(again, near_duplicates)
            if Beton(again).fingerprint in wanted:
                again.replace(path)
                return
    finally:
        again.unlink(missing_ok=True)
    raise InputError(
        f"{run.folder} was built from other images ({path.stem}), or with another --size, --fit, --range or "
        "--from. Name a new folder."
    )
