"""`python -m benchmarks.holdouts FOLDER`: what helps `fastood build`, with each class held out in turn.

FOLDER has train/<class>/ and test/<class>/, outliers/ to train against, and textures/ to test on.
"""

import argparse
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import fastood
from fastood.images.finding import find_images
from fastood.images.opening import open_rgb
from fastood.models.hub import TransformersBackbone
from fastood.runs.metrics import Metrics
from fastood.workflows.build import Folders, build

SCORES = ("msp", "energy", "knn", "energy_knn")
RESNET = ["model.name=resnet18.a1_in1k"]
TUNED = [
    *RESNET,
    "model.freeze=false",
    "optim.epochs=4",
    "optim.backbone_lr_scale=0.25",
    "data.augment.flip=true",
]
# A title, the size and the overrides.
SETTINGS = {
    "Frozen DINOv2, the defaults": (112, []),
    "The same, last layer alone": (112, ["model.layers=[]"]),
    "The defaults at 224 px": (224, []),
    "Frozen ResNet-18": (112, RESNET),
    "Fine-tuned ResNet-18, `erm`": (112, TUNED),
    "The same, `intra_mixup`": (112, [*TUNED, "method.name=intra_mixup"]),
    "The same, `ternary_mixoe`": (112, [*TUNED, "method.name=ternary_mixoe"]),
    "The same, `oe`": (112, [*TUNED, "method={name: oe, outliers_per_image: 1}"]),
    "The same, `mixoe`": (112, [*TUNED, "method.name=mixoe"]),
}
COLUMNS = ("Accuracy", *(f"`{name}`" for name in SCORES), "`auto`", "Known", "New kind", "Unrelated")


@contextmanager
def remembering_features() -> Iterator[None]:
    """A frozen backbone gives an image the same features in every hold-out. Nothing here is timed."""
    forward, known = TransformersBackbone.forward, dict[bytes, torch.Tensor]()

    def remembered(backbone: TransformersBackbone, images: torch.Tensor) -> torch.Tensor:
        if not isinstance(images, torch.Tensor):  # Folding tries to trace it.
            return forward(backbone, images)
        keys = [hashlib.sha256((100 * each).round().cpu().numpy().tobytes()).digest() for each in images]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[at] for at in new], forward(backbone, images[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    with patch.object(TransformersBackbone, "forward", remembered):
        yield


def scores_of(detector: fastood.Detector, folder: Path) -> dict[str, np.ndarray]:
    """Its images have one size."""
    return detector.score(np.stack([np.asarray(open_rgb(folder / name)) for name in find_images(folder)]))


def measure(folder: Path, run: Path, held_out: str, size: int, overrides: list[str]) -> list[float]:
    unrelated = folder / "outliers" if any("oe" in each for each in overrides) else None
    holdout = f"data.holdout.class={json.dumps(held_out)}"
    metrics = Metrics.of(build(Folders(folder / "train", unrelated), run, size, [*overrides, holdout], False))
    detector, gates = fastood.Detector.load(run), (metrics.detector.score, "knn")
    test, textures = scores_of(detector, folder / "test"), scores_of(detector, folder / "textures")
    is_known = np.array([name.partition("/")[0] != held_out for name in find_images(folder / "test")])
    leaves, others = (
        np.array(detector.thresholds.verdicts(*map(each.get, gates))) for each in (test, textures)
    )
    return [
        metrics.accuracy,
        *(roc_auc_score(is_known, test[name]) for name in (*SCORES, gates[0])),
        np.mean(leaves[is_known] == "known"),
        np.mean(leaves[~is_known] == "semantic_ood"),
        np.mean(others == "true_ood"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.holdouts", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/holdouts"), help="for the runs")
    parser.add_argument("--match", default="", help="only the rows whose titles hold this text")
    options = parser.parse_args()
    classes = sorted(each.name for each in (options.folder / "train").iterdir())
    print("| Setting | " + " | ".join(COLUMNS) + " |\n| --- |" + " ---: |" * len(COLUMNS))
    for number, (title, setting) in enumerate(SETTINGS.items()):
        if options.match in title:
            with remembering_features():
                rows = [
                    measure(options.folder, options.output / f"{number}/{name}", name, *setting)
                    for name in classes
                ]
            print(
                f"| {title} | " + " | ".join(f"{100 * each:.1f}" for each in np.mean(rows, 0)) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
