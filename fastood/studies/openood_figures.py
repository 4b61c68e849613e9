"""OpenOOD v1.5's leaderboard (Zhang et al.), as of July 2025: near-OOD and far-OOD AUROC, in percent.

Each is of its baseline networks: the mean of three ResNet-18s, but one ResNet-50 for ImageNet-1K.
"""

BENCHMARK_ORDER = ("cifar10", "cifar100", "imagenet200", "imagenet")
ACCURACY = dict(zip(BENCHMARK_ORDER, (95.06, 77.25, 86.37, 76.18), strict=True))

NearAndFar = tuple[float, float] | None
_AUROC: dict[str, tuple[NearAndFar, ...]] = {
    "msp": ((88.03, 90.73), (80.27, 77.76), (83.34, 90.13), (76.02, 85.23)),
    "odin": ((82.87, 87.96), (79.90, 79.28), (80.27, 91.71), (74.75, 89.47)),
    "energy": ((87.58, 91.21), (80.91, 79.77), (82.50, 90.86), (75.89, 89.47)),
    "max_logit": ((87.52, 91.10), (81.05, 79.67), (82.90, 91.11), (76.46, 89.57)),
    "gen": ((88.20, 91.35), (81.31, 79.68), (83.68, 91.36), (76.85, 89.76)),
    "ash": ((75.27, 78.49), (78.20, 80.58), (82.38, 93.90), (78.17, 95.74)),
    "scale": ((82.55, 86.39), (80.99, 81.42), (84.84, 93.98), (81.36, 96.53)),
    "react_val": ((87.11, 90.42), (80.77, 80.39), (81.87, 92.31), (77.38, 93.67)),
    "knn": ((90.64, 92.96), (80.18, 82.40), (81.57, 93.16), (71.10, 90.18)),
    "mahalanobis": ((84.20, 89.72), (58.69, 69.39), (61.93, 74.72), (55.44, 74.25)),
    "rmds": ((89.80, 92.20), (80.15, 82.92), (82.57, 88.06), (76.99, 86.38)),
    "mahalanobis_norm": (None, None, None, (72.02, 93.32)),
    "rmds_norm": (None, None, None, (78.54, 90.82)),
    "vim": ((88.68, 93.48), (74.98, 81.70), (78.68, 91.26), (72.08, 92.68)),
    "fdbd": ((90.42, 93.16), (81.26, 79.85), (84.27, 93.45), (76.63, 92.77)),
    "nci": ((88.86, 91.27), (81.03, 81.32), (83.50, 93.71), (78.69, 95.53)),
}
# Networks that were trained in other ways, each with MSP but for T2FNorm's own score: near, far and accuracy.
_TRAINED: dict[str, tuple[tuple[float, float, float] | None, ...]] = {
    "oe": ((94.82, 96.00, 94.63), (88.30, 81.41, 76.84), (84.84, 89.02, 85.82), None),
    "mixoe": ((88.73, 91.93, 94.55), (80.95, 76.40, 75.13), (82.62, 88.27, 85.71), None),
    "logitnorm": ((92.33, 96.74, 94.30), (78.47, 81.53, 76.34), (82.66, 93.04, 86.04), (74.62, 91.54, 76.45)),
    "t2fnorm": ((92.79, 96.98, 94.69), (79.84, 82.73, 76.43), (83.00, 93.55, 86.87), (73.08, 91.92, 76.76)),
}


def published(benchmark: str, method: str, score: str) -> tuple[float, float, float] | None:
    """Near-OOD AUROC, far-OOD AUROC and accuracy."""
    at = BENCHMARK_ORDER.index(benchmark)
    if method == "erm":
        figures = _AUROC[score][at] if score in _AUROC else None
        return (*figures, ACCURACY[benchmark]) if figures else None
    own_score = "t2fnorm" if method == "t2fnorm" else "msp"
    return _TRAINED[method][at] if method in _TRAINED and score == own_score else None
