"""The betons in a built run's own `data/`. No call replaces one that holds other images than it would."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastood.beton.catalog import ANY_SIDE, TEST, Catalog
from fastood.beton.reader import Beton
from fastood.converters.reusing import Reusing
from fastood.converters.writer import ImageSet, note_cropping, replace_catalog, write_beton
from fastood.data.subset import Subset
from fastood.detector.building.earlier import Earlier
from fastood.detector.building.feature_cache import FeatureCache
from fastood.detector.image_table import ImageTable, tied_to, with_pairs
from fastood.evaluation.same_photograph import same_photograph_pairs
from fastood.recipe.keys import dotted
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import check_holds_only, write_bytes
from fastood.system.preparation import Preparation
from fastood.system.terminal import note


class Betons:
    """For a process that has the run's lock."""

    def __init__(
        self,
        run: Run,
        sets: Mapping[str, ImageSet],
        preparation: Preparation,
        skip_bad: bool,
        earlier: Earlier | None,
    ) -> None:
        self._run, self._sets, self._earlier = run, sets, earlier
        self._preparation, self._skip_bad = preparation, skip_bad

    def write(self) -> None:
        if not self._run.build_marker.exists():  # A training that failed may have begun in this folder.
            check_holds_only(self._run.build_marker.parent, [])
        write_bytes(self._run.build_marker, b"")
        for name in self._sets:
            self._write(name, self._path(name), amend=_complete if name == "photos" else lambda each: each)

    def group(self, cache: FeatureCache, has_table: bool) -> None:
        """Records the photographs' groups in their beton, and the sides that the earlier run gave them."""
        photos = Beton(self._path("photos"))
        features = cache.activations("photographs", Subset.whole(photos))["features"].numpy()
        catalog = with_pairs(photos.catalog, same_photograph_pairs(Subset.whole(photos), features))
        if self._earlier:
            catalog = catalog if has_table else self._earlier.images.with_groups(catalog)
            catalog = _without_conflicts(self._earlier.images.with_sides(catalog))
        replace_catalog(photos, catalog)

    def restore(self) -> None:
        """A run that has begun keeps its images, each set in its own role."""
        keys, recorded = dotted(self._run.recipe()), self._run.record()["data"].items()
        for name in self._sets:
            path = self._path(name)
            wanted = {each for key, each in recorded if Path(str(keys.get(key))).name == path.name}
            again = path.with_suffix(".again.beton")
            try:
                for options in self._ways_to_group() if name == "photos" else [{}]:
                    self._write(name, again, **options)
                    if Beton(again).fingerprint in wanted:
                        again.replace(path)
                        break
                else:
                    raise InputError(
                        f"{self._run.folder} was built from other images ({name}), or with another --size, "
                        "--fit, --range or --from. Name a new folder."
                    )
            finally:
                again.unlink(missing_ok=True)

    def _ways_to_group(self) -> Iterator[dict[str, Any]]:
        """As keywords of `write_beton`."""
        file = self._run.image_table_file
        table = ImageTable.load(file) if file.exists() else None

        def with_sides(catalog: Catalog) -> Catalog:
            if table:
                return table.with_sides(catalog, only_tied=True)
            return self._earlier.images.with_sides(catalog) if self._earlier else catalog

        if table and table.groups is not None:
            yield {"amend": lambda catalog: _complete(with_sides(table.with_groups(catalog)))}
        else:
            yield from ({"amend": with_sides, "near_duplicates": rule} for rule in migrate.GROUPING_RULES)

    def _write(self, name: str, path: Path, **options: Any) -> None:
        preparation = self._preparation
        if name != "photos":
            preparation = replace(preparation, range=Beton(self._path("photos")).catalog.preparation.range)
        with closing(Reusing(self._earlier.beton(name) if self._earlier else None)) as workers:
            elongated = write_beton(
                self._sets[name], path, preparation, skip_bad=self._skip_bad, workers=workers, **options
            )
        if not self._run.holds_work:
            workers.save_beside(path)
            note_cropping(elongated if name == "photos" else 0, preparation)

    def _path(self, name: str) -> Path:
        return self._run.folder / "data" / f"{name}.beton"


def _complete(catalog: Catalog) -> Catalog:
    return replace(catalog, groups_complete=True)


def _without_conflicts(catalog: Catalog) -> Catalog:
    """A group that an earlier split parted is split anew. All sent to training, they might leave no test."""
    if catalog.groups is None or catalog.sides is None:
        return catalog
    groups, sides = catalog.groups, catalog.sides
    is_parted = np.isin(groups, np.intersect1d(groups[sides == TEST], groups[sides < TEST]))
    if is_parted.any():
        note(f"{is_parted.sum():,} images are split anew, since the earlier split parted their groups.")
    return tied_to(catalog, np.where(is_parted, ANY_SIDE, sides))
