"""The figures of the TernaryMixOE paper (Fleischmann, Bennette, Inkawhich), in percent.

Those of aircraft are means over its four splits. The paper gives no deviations.
"""

from fastood.evaluation.metrics import ID, SEMANTIC_OOD
from fastood.studies.results import SEMANTIC_VS_TRUE, Pair

NOTES = {
    "aircraft": "The paper's Energy rows probably come from a loss with a sign error, and are no target.",
    "ships": "The paper's Energy rows probably come from a loss with a sign error, and are no target. Its "
    "TernaryMixOE probably had method.gamma=0.1, and it gives no margin for the ships' crops.",
}

# Table I, by method.
ACCURACY = {
    "aircraft": {"erm": 92.05, "oe": 91.06, "energy": 90.71, "mixoe": 93.23, "ternary_mixoe": 93.22},
    "ships": {"erm": 93.81, "oe": 94.12, "energy": 94.16, "mixoe": 95.15, "ternary_mixoe": 95.55},
}
COLUMNS: dict[str, dict[str, Pair]] = {
    name: {level: (ID, level) for level in levels}
    | {"All": (ID, SEMANTIC_OOD), "Semantic vs true": SEMANTIC_VS_TRUE}
    for name, levels in (("aircraft", ("L1", "L2", "L3")), ("ships", ("L1", "L2")))
}
# Tables II and III, by metric, then method and score, in the order of COLUMNS.
DETECTION: dict[str, dict[str, dict[tuple[str, str], tuple[float, ...]]]] = {
    "aircraft": {
        "auroc": {
            ("erm", "msp"): (89.14, 88.43, 75.39, 85.62, 81.96),
            ("oe", "msp"): (88.37, 87.46, 72.63, 84.19, 100.00),
            ("oe", "msp_t"): (89.09, 85.70, 62.93, 81.45, 100.00),
            ("energy", "energy"): (88.39, 83.18, 68.24, 81.62, 67.61),
            ("mixoe", "msp"): (94.93, 90.51, 79.31, 89.63, 99.27),
            ("ternary_mixoe", "msp"): (93.64, 88.78, 80.81, 88.86, 92.93),
        },
        "fpr95": {
            ("erm", "msp"): (32.56, 38.88, 68.28, 50.94, 78.23),
            ("oe", "msp"): (33.03, 39.08, 75.33, 54.64, 0.00),
            ("oe", "msp_t"): (36.62, 49.96, 89.16, 73.20, 0.00),
            ("energy", "energy"): (42.08, 62.95, 84.68, 69.72, 91.41),
            ("mixoe", "msp"): (13.77, 33.19, 59.38, 40.88, 1.64),
            ("ternary_mixoe", "msp"): (21.11, 41.49, 49.93, 43.27, 34.81),
        },
    },
    "ships": {
        "auroc": {
            ("erm", "msp"): (89.54, 76.87, 87.77, 65.29),
            ("oe", "msp"): (96.95, 85.48, 95.35, 98.59),
            ("oe", "msp_t"): (97.86, 85.81, 96.17, 98.61),
            ("energy", "energy"): (85.20, 70.66, 83.17, 83.75),
            ("mixoe", "msp"): (93.99, 79.51, 91.96, 96.06),
            ("ternary_mixoe", "msp"): (95.52, 82.98, 93.77, 96.58),
        },
        "fpr95": {
            ("erm", "msp"): (41.03, 88.41, 53.11, 79.06),
            ("oe", "msp"): (13.98, 58.31, 21.75, 6.02),
            ("oe", "msp_t"): (11.15, 61.71, 22.04, 5.98),
            ("energy", "energy"): (52.02, 87.86, 62.10, 59.19),
            ("mixoe", "msp"): (28.85, 83.11, 50.00, 20.97),
            ("ternary_mixoe", "msp"): (17.67, 72.87, 28.27, 14.59),
        },
    },
}
