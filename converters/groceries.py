"""The Grocery Store Dataset: `dataset/<split>/<Department>/<Kind>/`, most often with `<Class>/` below."""

from pathlib import Path

from fastood.beton.catalog import ClassPath
from fastood.converters.classes import split_sets
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images
from fastood.system.errors import InputError

LEVELS = ("department", "kind", "class")
SPLITS = ("train", "val", "test")


def grocery_images(source: Path) -> dict[str, ImageSet]:
    """By split. `source` is the folder that holds `dataset/`."""
    folders = {split: source / "dataset" / split for split in SPLITS}
    if missing := [split for split in ("train", "test") if not folders[split].is_dir()]:
        raise InputError(
            f"{source} has no dataset/{missing[0]} folder. "
            "Name the GroceryStoreDataset folder of the download."
        )
    paths_by_split = {
        split: {name: _class_path(folder, name) for name in find_images(folder)}
        for split, folder in folders.items()
        if folder.is_dir()
    }
    divided = {path[:2] for paths in paths_by_split.values() for path in paths.values() if path[1] != path[2]}
    for split, paths in paths_by_split.items():
        for name, path in paths.items():
            if path[1] == path[2] and path[:2] in divided:
                raise InputError(
                    f"{folders[split] / name} lies beside the class folders of {path[1]}. Move it into one."
                )
    return split_sets(folders, paths_by_split, LEVELS)


def _class_path(folder: Path, name: str) -> ClassPath:
    match name.split("/")[:-1]:
        case [department, kind]:
            return department, kind, kind
        case [department, kind, product]:
            return department, kind, product
    raise InputError(
        f"{folder / name} is in no class. Expected <Department>/<Kind>/ or <Department>/<Kind>/<Class>/."
    )
