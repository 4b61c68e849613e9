"""What a detector's known images promise of fresh ones, and which of their labels are in doubt."""

from collections.abc import Iterator

from fastood.metrics.calibration import share_interval
from fastood.reporting.table import MISSING, Table, share
from fastood.runs.metrics import Acceptance, Catch, ClassAcceptance, Metrics
from fastood.scores.registry import AUTO, KERNEL_HEAD
from fastood.system.errors import listing

BASES = {"val_ood": "your examples of new kinds", "left_out": "known classes that were left out in turn"}
WEAK_SHARE = 0.75  # Of the share that all classes together reach.


def expectations(metrics: Metrics) -> Iterator[str]:
    if accepted := metrics.detector.acceptance:
        yield _acceptance(metrics, accepted)
        if weak := _weak_classes(accepted.classes):
            yield f"Images of {listing(weak)} pass as their own class far less often than the others do."
    if forecast := metrics.detector.forecast:
        score, tried = forecast.score, len(forecast.aurocs)
        is_best = forecast.aurocs[score] == max(forecast.aurocs.values())
        rank = "the best" if is_best else "within noise of the best"
        chosen = f", {rank} of {tried} scores" if tried > 1 else ""
        yield f"On {BASES[forecast.basis]}, {score} has an AUROC of {forecast.aurocs[score]:.3f}{chosen}."
        shares = ", ".join(map(_catch, forecast.shares))
        yield f"Of new kinds like those, expect to catch, by detector.accept: {shares}."
        if forecast.shares[0].low is not None:
            yield "The brackets span the kinds that were tried. Your new kind may well lie outside them."
    elif metrics.detector.other_known_images:
        yield (
            "There is no forecast of new kinds for these images. If they come from another camera or light, "
            "far fewer may be caught than before. To mend that, add them to the class folders and build "
            "again with --from."
        )
    elif metrics.settings.detector["score"] == AUTO:
        yield (
            f"No score could be tried, so {metrics.detector.score} was taken. Choosing needs three classes "
            "with validation images, or examples of new kinds (--novel, or data.val_ood)."
        )
    elif metrics.detector.score == KERNEL_HEAD:
        yield (
            "Nothing shows how many new kinds will be caught. That takes three classes, or examples of new "
            "kinds (--novel, or data.val_ood)."
        )


def _acceptance(metrics: Metrics, accepted: Acceptance) -> str:
    source = f"{accepted.images:,} known images"
    if accepted.from_test:
        source = f"{accepted.images:,} test images, which the verdicts' figures leave out"
    if accepted.objects and accepted.objects < accepted.images:
        source += f", {accepted.objects:,} if copies and groups count once"
    measured = (
        f"{share(accepted.tested_accepted, accepted.tested or 1)} of {accepted.tested:,} known test images"
    )
    if not accepted.contradicted:
        return (
            f"The thresholds come from {source}, so expect {accepted.low:.1%} to {accepted.high:.1%} of "
            "fresh ones to be accepted (a 95% interval)." + (f" {measured} were." if accepted.tested else "")
        )
    aim = metrics.settings.detector["accept"]
    if accepted.tested_accepted > aim * accepted.tested:
        cause = "Those are harder than the test images, so more new kinds pass than need to."
    else:
        cause = (
            "Most likely those are more like the training images than the test images are, as when one "
            "object or scene was photographed several times."
        )
    return (
        f"{measured} were accepted, where the aim was {100 * aim:g}%. The thresholds come from {source}. "
        f"{cause} Set them on images that are taken as new ones will be, with data.val or "
        "`fastood calibrate --known`."
    )


def copies_left_out(metrics: Metrics) -> Iterator[str]:
    if metrics.copies:
        counts = ", ".join(f"{count:,} of {name}" for name, count in metrics.copies.items())
        yield f"Left out as copies of training images, outliers or another set's images: {counts}."


def doubts(metrics: Metrics) -> Iterator[str]:
    if images := metrics.doubtful:
        first = images[0]
        yield (
            f"Doubtful labels: {len(images):,}. The first is that of {first.name or f'image {first.index}'}, "
            f"which looks like {first.prediction!r}. The report shows them."
        )


def classes_table(metrics: Metrics, most: int) -> Table | None:
    """The weakest classes come first."""
    accepted = metrics.detector.acceptance
    if not (accepted and accepted.classes and len(metrics.classes) > 1):
        return None
    judged = {each.name for each in accepted.classes}
    rows = [[name, "0", MISSING, MISSING, MISSING] for name in metrics.classes if name not in judged]
    for each in sorted(accepted.classes, key=lambda each: each.right / each.images)[:most]:
        low, high = share_interval(round(each.right * each.objects / each.images), each.objects)
        shares = share(each.accepted, each.images), share(each.right, each.images)
        rows.append([each.name, f"{each.images:,}", *shares, f"{low:.0%} to {high:.0%}"])
    total = len(metrics.classes)
    return Table(
        "Each class, among the images that set the thresholds",
        ["Class", "Images", "Accepted", "As itself", "95% interval"],
        [rows[:most]],
        note=f"Of {total:,} classes, these are the {most} weakest." if total > most else "",
    )


def _catch(each: Catch) -> str:
    spread = "" if each.low is None else f" ({each.low:.0%} to {each.high:.0%})"
    return f"{each.caught:.0%}{spread} at {each.accept:g}"


def _weak_classes(classes: list[ClassAcceptance]) -> list[str]:
    usual = sum(each.right for each in classes) / max(1, sum(each.images for each in classes))
    return [
        each.name for each in classes if each.images > 2 and each.right < WEAK_SHARE * usual * each.images
    ]
