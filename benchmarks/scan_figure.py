"""`python -m benchmarks.scan_figure RUN FOLDER NEW OUT.png`: the picture of docs/upkeep.md.

The images of the new kind have NEW in their names.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import fastood
from fastood.runs.image_features import Standardiser


def main(run: str, folder: str, new: str, output: str) -> None:
    detector = fastood.Detector.load(run)
    answers, features = detector.predict(folder), detector.embed(folder)
    paths, scores = (np.array([each[key] for each in answers]) for key in ("path", "score"))
    is_new, in_group = (
        np.char.find(paths, new) >= 0,
        np.isin(paths, detector.scan(folder)["groups"][0]["images"]),
    )
    places = TSNE(random_state=0).fit_transform(Standardiser(features)(features))
    figure = Figure((9, 3.4), layout="constrained")
    alone, together = figure.subplots(1, 2)
    heights = np.random.default_rng(0).random(len(paths))
    for rows, colour, label in (
        (~is_new, "#8a94a6", "Known classes"),
        (is_new, "#d55e00", "The new disease"),
    ):
        alone.scatter(scores[rows], heights[rows], 16, colour, label=label)
        together.scatter(*places[rows].T, 16, colour)
    together.scatter(*places[in_group].T, 70, "none", edgecolors="#0072b2", label="The scan's group")
    alone.axvline(detector.thresholds.upper or 0, color="black", linestyle="--", label="Threshold")
    alone.set(title="One at a time: the scores overlap", xlabel="Score", yticks=[])
    together.set(title="Together: they resemble each other", xlabel="A map of the features (t-SNE)")
    together.set(xticks=[], yticks=[])
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
