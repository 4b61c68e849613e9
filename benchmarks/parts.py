"""`python -m benchmarks.parts`: how many defective parts a detector of good ones stops."""

import sys
from functools import partial
from pathlib import Path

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

BUILT_FROM, SIZE = 100, 224


def measure(images: Images) -> Figures:
    built = built_from({"good": images["good"][:BUILT_FROM]}, SIZE, [])
    good, defective = built.answers(images["good"][BUILT_FROM:]), built.answers(images["defective"])
    scores = np.concatenate([good["score"], defective["score"]])
    return {
        "AUROC": roc_auc_score(np.arange(len(scores)) < len(good["score"]), scores),
        "Accepted": np.mean(good["verdict"] == "known"),
        "Stopped": np.mean(defective["verdict"] != "known"),
    }


def main(arguments: list[str]) -> None:
    parser = parser_for("parts", __doc__)
    parser.add_argument("parts", type=Path, nargs="+", help="each has the folders good and defective")
    parser.add_argument("--draws", type=int, default=10, help="builds for each part")
    options = parser.parse_args(arguments)
    rows = {}
    for part in options.parts:
        builds = []
        with remembering_features(options.output / "features.safetensors"):
            for draw in range(options.draws):
                file = options.output / "parts" / part.name / f"{draw}.json"
                builds.append(kept(file, partial(measure, shuffled_classes(part, draw))))
        rows[part.name] = means(builds)
    print_table("Part", rows | {"Mean": means(list(rows.values()))})


if __name__ == "__main__":
    main(sys.argv[1:])
