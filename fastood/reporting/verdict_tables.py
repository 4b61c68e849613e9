"""A detector in the terminal: its verdicts on the test images, what to expect of it, and its answers."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fastood.data.settings import LEVEL
from fastood.detector.thresholds import KNOWN, OOD, SEMANTIC_OOD, TRUE_OOD, advice_for
from fastood.evaluation.metrics import ID, repeated_pools
from fastood.reporting.terminal_tables import print_lines, print_scores, print_table

Metrics = Mapping[str, Any]
BASES = {"val_ood": "your examples of new kinds", "left_out": "known classes that were left out in turn"}
ANSWER_COLUMNS = {
    "probability": ("Probability", ".3f"),
    "score": ("Score", ".6g"),
    "domain_score": ("Domain score", ".6g"),
}


def right_verdict(name: str, choices: Mapping[str, int]) -> str:
    """For a set or pool of that name."""
    if name == ID:
        return KNOWN
    if OOD in choices:
        return OOD
    return SEMANTIC_OOD if name == SEMANTIC_OOD or LEVEL.fullmatch(name) else TRUE_OOD


def right_share(metrics: Metrics, name: str) -> float:
    counts = metrics["confusion"][name]
    return counts[right_verdict(name, counts)] / sum(counts.values())


def print_metrics(metrics: dict[str, Any], run: Path) -> None:
    print_scores(metrics)
    print_detector(metrics, run)


def print_detector(metrics: Metrics, run: Path) -> None:
    detector, repeats = metrics["detector"], repeated_pools(metrics["sets"])
    if confusion := metrics["confusion"]:
        rows = [
            [name, *(f"{count:,}" for count in counts.values()), f"{right_share(metrics, name):.1%}"]
            for name, counts in confusion.items()
            if name not in repeats
        ]
        gates = " and ".join(filter(None, (detector["score"], detector.get("domain_score"))))
        print_table(f"Verdicts by {gates}", ["Set", *confusion[ID], "Right"], [rows])
    accuracy = (
        f"Accuracy {100 * metrics['accuracy']:.2f}% on {metrics['sets'][ID]['count']:,} known test images."
    )
    warnings = (f"Warning: {warning}" for warning in metrics["warnings"])
    print_lines(
        "", accuracy, *expectations(metrics), *filter(None, [advice_for(run, detector["advice"])]), *warnings
    )


def expectations(metrics: Metrics) -> Iterator[str]:
    """What the validation images promise, in sentences."""
    detector = metrics["detector"]
    if share := detector.get("acceptance"):
        yield (
            f"The thresholds come from {share['images']:,} known images, so expect {share['low']:.1%} to "
            f"{share['high']:.1%} of fresh ones to be accepted (a 95% interval)."
        )
    if forecast := detector.get("forecast"):
        score, others = forecast["score"], len(forecast["aurocs"]) - 1
        chosen = f", the best of {others + 1} scores" if others else ""
        auroc = forecast["aurocs"][score]
        yield f"On {BASES[forecast['basis']]}, {score} has an AUROC of {auroc:.3f}{chosen}."
        shares = ", ".join(f"{each['caught']:.0%} at {each['accept']:g}" for each in forecast["shares"])
        yield f"Of new kinds like those, expect to catch, by detector.accept: {shares}."
    elif metrics["settings"]["detector"]["score"] == "auto":
        yield (
            f"No score could be tried, so {detector['score']} was taken. Choosing needs three classes with "
            "validation images, or examples of new kinds (--novel, or data.val_ood)."
        )


def print_predictions(predictions: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print("\n".join(map(json.dumps, predictions)))
        return
    columns = {key: each for key, each in ANSWER_COLUMNS.items() if key in predictions[0]}
    rows = [
        [
            each["path"],
            each["class"],
            each["verdict"] or "-",
            *(format(each[key], style) for key, (_, style) in columns.items()),
        ]
        for each in predictions
    ]
    print_table(
        "", ["Image", "Class", "Verdict", *(title for title, _ in columns.values())], [rows], labels=3
    )
