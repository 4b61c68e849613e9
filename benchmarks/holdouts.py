"""`python -m benchmarks.holdouts`: how often `fastood build` is right, with each class held out in turn."""

import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.domains import (
    Figures,
    Images,
    built_from,
    kept,
    means,
    parser_for,
    print_table,
    remembering_features,
    shuffled_classes,
)
from fastood.images.finding import find_images

BUILT_FROM, FRESH = 60, 70  # Images a class.


class Setting(NamedTuple):
    overrides: Sequence[str] = ()
    size: int = 112
    one_class: bool = False


LAYERS = "model.layers=[3, 6, 9]"
SETTINGS = {
    "defaults": Setting(),
    "one-class": Setting(one_class=True),
    "linear": Setting(["detector={score: auto, domain_score: knn}"]),
    "dinov2-base": Setting(["model.name=hf:facebook/dinov2-base", LAYERS]),
    "siglip": Setting(["model.name=hf:google/siglip-base-patch16-224", LAYERS]),
    "last-layer": Setting(["model.layers=[]"]),
    "224": Setting(size=224),
}


def measure(classes: Images, chosen: str, unrelated: list[Path], setting: Setting) -> Figures:
    """`chosen` is the new kind, or the one known class."""
    known = [name for name in classes if (name == chosen) == setting.one_class]
    built = built_from({name: classes[name][:BUILT_FROM] for name in known}, setting.size, setting.overrides)
    fresh = [(name, file) for name, files in classes.items() for file in files[BUILT_FROM:][:FRESH]]
    labels, answers = np.array([name for name, _ in fresh]), built.answers([file for _, file in fresh])
    is_known, verdicts = np.isin(labels, known), answers["verdict"]
    figures = {
        "Accuracy": np.mean((answers["class"] == labels)[is_known]),
        "AUROC": roc_auc_score(is_known, answers["score"]),
        "Accepted": np.mean(verdicts[is_known] == "known"),
        "Stopped": np.mean(verdicts[~is_known] != "known"),
        "Called new": np.mean(verdicts[~is_known] == "semantic_ood"),
        "Unrelated": np.mean(built.answers(unrelated)["verdict"] == "true_ood"),
    }
    figures["Interval held"] = built.promise_holds(figures["Accepted"], is_known.sum())
    if forecast := built.metrics["detector"]["forecast"]:
        (catch,) = (each for each in forecast["shares"] if each["accept"] == 0.95)
        if "low" in catch:
            figures["Forecast held"] = catch["low"] <= figures["Stopped"] <= catch["high"]
    return figures


def main(arguments: list[str]) -> None:
    parser = parser_for("holdouts", __doc__)
    parser.add_argument("domains", type=Path, nargs="+", help="each has a folder for each class")
    parser.add_argument("--unrelated", type=Path, required=True, help="images of none of the domains")
    parser.add_argument("--settings", choices=SETTINGS, nargs="+", default=["defaults", "one-class"])
    parser.add_argument("--draws", type=int, default=3, help="each has other fresh images")
    options = parser.parse_args(arguments)
    unrelated = [options.unrelated / name for name in find_images(options.unrelated)]
    for title in options.settings:
        setting, rows = SETTINGS[title], {}
        network = re.sub(r"\W+", "-", " ".join(each for each in setting.overrides if "model." in each))
        for domain in options.domains:
            builds = []
            with remembering_features(options.output / f"features{network}.safetensors"):
                for draw in range(options.draws):
                    classes = shuffled_classes(domain, draw)
                    folder = options.output / title / f"{domain.name}-{draw}"
                    for name in classes:
                        builds.append(
                            kept(folder / f"{name}.json", partial(measure, classes, name, unrelated, setting))
                        )
            rows[domain.name] = means(builds)
        print_table(title, rows | {"Mean": means(list(rows.values()))})


if __name__ == "__main__":
    main(sys.argv[1:])
