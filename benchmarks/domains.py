"""Detectors built from a few images of a domain, and judged on the others. A domain has a folder a class."""

import argparse
import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import fastood
from fastood.detector.building.build import build_run
from fastood.detector.building.options import Options
from fastood.images.finding import find_images
from fastood.models.hub import TransformersBackbone
from fastood.system.files import write_json
from fastood.system.tensor_files import read_tensors, write_tensors

Images = dict[str, list[Path]]  # By class.
Figures = dict[str, float]


def shuffled_classes(domain: Path, draw: int = 0) -> Images:
    random, folders = np.random.RandomState(draw), sorted(each for each in domain.iterdir() if each.is_dir())
    return {each.name: [each / name for name in random.permutation(find_images(each))] for each in folders}


@contextmanager
def remembering_features(file: Path) -> Iterator[None]:
    """A frozen backbone gives an image the same features in every build, so `file` keeps them."""
    forward, known = TransformersBackbone.forward, read_tensors(file)[0] if file.exists() else {}

    def remembered(backbone: TransformersBackbone, images: torch.Tensor) -> torch.Tensor:
        if not isinstance(images, torch.Tensor):  # Folding tries to trace it.
            return forward(backbone, images)
        keys = [hashlib.sha256((100 * each).round().cpu().numpy().tobytes()).hexdigest() for each in images]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            rows = forward(backbone, images[new]).detach().cpu()
            known.update({keys[at]: row.clone() for at, row in zip(new, rows, strict=True)})
        return torch.stack([known[key] for key in keys]).to(images.device)

    try:
        with patch.object(TransformersBackbone, "forward", remembered):
            yield
    finally:
        write_tensors(file, known, {})


@dataclass(frozen=True)
class Built:
    detector: fastood.Detector
    metrics: dict[str, Any]

    def answers(self, images: Sequence[Path]) -> dict[str, np.ndarray]:
        rows = self.detector.predict(images)
        return {key: np.array([row[key] for row in rows]) for key in ("class", "score", "verdict")}

    def promise_holds(self, accepted: float, fresh: int) -> bool:
        """The fresh images are a sample too, so each end of the interval is widened by their own error."""
        promise = self.metrics["detector"]["acceptance"]
        middle, reach = (promise["low"] + promise["high"]) / 2, (promise["high"] - promise["low"]) / 2
        return abs(accepted - middle) <= math.hypot(reach, 1.96 * math.sqrt(middle * (1 - middle) / fresh))


def stored_name(label: str, file: Path) -> str:
    return f"{label}/{file.parent.name}-{file.name}"


@contextmanager
def building(images: Mapping[str, Sequence[Path]], size: int, overrides: Sequence[str]) -> Iterator[Built]:
    """The run's folder lasts as long as the context."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stderr(StringIO()),
        patch("fastood.evaluation.finish.write_run_page"),
        patch("fastood.detector.calibrate.write_run_page"),
    ):
        photos = gathered(images, Path(scratch, "photos"))
        metrics = build_run(
            Options(photos=photos, output=Path(scratch, "run"), size=size, overrides=overrides)
        )
        yield Built(fastood.Detector.load(Path(scratch, "run")), metrics)


def built_from(images: Mapping[str, Sequence[Path]], size: int, overrides: Sequence[str]) -> Built:
    with building(images, size, overrides) as built:
        return built


def gathered(images: Mapping[str, Sequence[Path]], folder: Path) -> Path:
    for name, files in images.items():
        (folder / name).mkdir(parents=True)
        for file in files:
            shutil.copy(file, folder / stored_name(name, file))
    return folder


def kept(file: Path, measure: Callable[[], Figures]) -> Figures:
    """So that a benchmark that was stopped goes on where it was."""
    if not file.exists():
        write_json(file, {name: float(value) for name, value in measure().items()})
    return json.loads(file.read_bytes())


def means(builds: Sequence[Figures]) -> Figures:
    names = dict.fromkeys(name for each in builds for name in each)
    return {name: float(np.mean([each[name] for each in builds if name in each])) for name in names}


def print_table(corner: str, rows: Mapping[str, Figures]) -> None:
    columns = list(dict.fromkeys(name for each in rows.values() for name in each))
    print(f"\n| {corner} | " + " | ".join(columns) + " |\n| --- |" + " ---: |" * len(columns))
    for title, figures in rows.items():
        cells = (f"{100 * figures[name]:.1f}" if name in figures else "" for name in columns)
        print(f"| {title} | " + " | ".join(cells) + " |", flush=True)


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    """These benchmarks share one output folder, and so the features that it keeps."""
    parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--output", type=Path, default=Path("runs/holdouts"), help="keeps what is measured")
    return parser
