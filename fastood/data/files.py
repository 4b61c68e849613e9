"""The betons that a recipe names."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from fastood.beton.pool import Pool
from fastood.beton.reader import Beton
from fastood.data.settings import DataSettings
from fastood.system.errors import InputError
from fastood.system.preparation import WHOLE_DEPTH, Range, range_option
from fastood.system.settings import as_list

if TYPE_CHECKING:  # Reports read splits, and need no torch.
    from fastood.system.ranks import Ranks

# A file without a range has any deep images scaled from their depth, as 16 bits and floats are by these.
BY_DEPTH = (None, WHOLE_DEPTH, (0, 1))


class DataFiles:
    """Each is opened once, however many keys name it. `train` and `test` stand in for each other."""

    def __init__(self, data: DataSettings, calibration: Path | None) -> None:
        self.by_key: dict[str, Beton] = {}
        self._by_path: dict[Path, Beton] = {}
        train = self._open("data.train", data.train) if data.train else None
        self.test = self._open("data.test", data.test) if data.test else self.by_key["data.train"]
        self.train = train or self.test
        self.val = self._open("data.val", data.val) if data.val else None
        self.shifted = self._open_named("data.shifted", data.shifted)
        self.labelled = dict(self.by_key)  # The files so far hold known classes.
        self.outliers = self._open_pool("data.outliers", as_list(data.outliers))
        self.ood = self._open_named("data.ood", data.ood)
        self.val_ood = self._open_named("data.val_ood", data.val_ood)
        self.calibration = self._open("detector.calibration", calibration) if calibration else None
        self.check_ranges(self.train.catalog.preparation.range, str(self.train.path))

    @property
    def distinct(self) -> list[Beton]:
        return list(dict.fromkeys(self.by_key.values()))

    def fingerprints(self, ranks: "Ranks") -> dict[str, str]:
        """By recipe key. A beton without a catalog is read to its end for this, by the first rank alone."""

        def compute() -> dict[str, str]:
            return {key: file.fingerprint for key, file in self.by_key.items()} if ranks.first else {}

        found = ranks.on_each(compute)[0]
        for key, file in self.by_key.items():
            if file.version is None:
                file.fingerprint = found[key]
        if len(set(ranks.gather(tuple(file.fingerprint for file in self.distinct)))) > 1:
            raise InputError("The machines of this job have different betons. Copy the same files to each.")
        return found

    def verify(self, ranks: "Ranks") -> None:
        """Each machine reads a file that is new to it, shared out among its processes."""

        def check() -> None:
            for file in self.distinct:
                file.verify_once(ranks.local.rank, ranks.local.size)

        ranks.on_each(check)

    def check_ranges(self, wanted: Range | None, owner: str) -> None:
        """A value must be the same grey in every file as it is in `owner`, which has the range `wanted`."""
        for key, file in self._parts_by_key():
            own = file.catalog.preparation.range
            is_eight_bit = own is None and key not in self.labelled  # Outliers come from any camera.
            is_by_depth = None in (own, wanted) and own in BY_DEPTH and wanted in BY_DEPTH
            if own == wanted or is_eight_bit or is_by_depth:
                continue
            if wanted:
                remedy = f"Convert it again with {range_option(wanted)}."
            else:
                assert own is not None
                remedy = f"Convert both with {range_option(own)}."
            raise InputError(
                f"{key}: {file.path} and {owner} have different ranges for black and white, so the same "
                f"value would be another grey. {remedy}"
            )

    def check_apart(self) -> None:
        """What thresholds and settings are chosen on is neither trained on nor tested on."""
        # Outliers that choose a setting may set the lower threshold too.
        tuning = ["detector.calibration", *(f"data.val_ood.{name}" for name in self.val_ood)]
        for group in (tuning, ["data.val"]):
            for key, (other, file) in product(group, self._parts_by_key()):
                own = self.by_key.get(key)
                if own is not None and other not in group and file.fingerprint == own.fingerprint:
                    raise InputError(
                        f"{key} is the same file as {other}. Thresholds and settings are never fitted on "
                        "test or training images: name another set."
                    )

    def _parts_by_key(self) -> list[tuple[str, Beton]]:
        return [(key, part) for key, file in self.by_key.items() for part in file.parts]

    def _open_pool(self, key: str, paths: list[Path]) -> Beton | None:
        files = [self._open(key, path) for path in paths]
        if len(set(files)) < len(files):
            raise InputError(f"{key} names one file twice. List each once.")
        if len(files) > 1:
            self.by_key[key] = Pool(files)
        return self.by_key.get(key)

    def _open(self, key: str, path: Path) -> Beton:
        try:
            if path.resolve() not in self._by_path:
                self._by_path[path.resolve()] = Beton(path)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        self.by_key[key] = self._by_path[path.resolve()]
        return self.by_key[key]

    def _open_named(self, key: str, paths: dict[str, Path]) -> dict[str, Beton]:
        return {name: self._open(f"{key}.{name}", path) for name, path in paths.items()}
