"""What a detector's known images promise of fresh ones, and which of their labels are in doubt."""

from collections.abc import Iterator

from fastood.metrics.calibration import share_interval
from fastood.metrics.ood import ID
from fastood.metrics.thresholds import KNOWN, SEMANTIC_OOD, TRUE_OOD
from fastood.reporting.table import MISSING, Best, Table, rounded_share, share
from fastood.runs.metrics import Acceptance, ClassAcceptance, Metrics
from fastood.scores.registry import AUTO, KERNEL_HEAD
from fastood.system.errors import listing

BASES = {
    "val_ood": "This is estimated from your examples of new kinds.",
    "left_out": "Each class was left out in turn to estimate this. A real new kind may fare otherwise.",
}
WEAK_SHARE = 0.75  # Of the share that all classes together reach.


def headline(metrics: Metrics) -> str:
    """How often the class is right, and how many new kinds are stopped, with the thresholds as they are."""
    accuracy, chance = rounded_share(metrics.accuracy), _guessing(metrics)
    if len(metrics.classes) == 1:
        first = f"It is set to accept {100 * metrics.settings.detector['accept']:g}% of images like yours"
    elif _is_guessing(metrics, chance):
        return (
            f"It cannot tell your classes apart: it names the right one for {accuracy} of known images, and "
            f"guessing would get {rounded_share(chance)}."
        )
    else:
        first = f"It names the right class for {accuracy} of known images"
    if not metrics.confusion:
        return f"{first}. It has no thresholds, so it stops nothing."
    if counts := metrics.confusion.get(SEMANTIC_OOD):
        return f"{first}, and stops {_stopped(counts)} of the images of the held-out classes."
    forecast = metrics.detector.forecast
    if forecast and (catch := forecast.at(metrics.settings.detector["accept"])):
        return f"{first}, and should stop about {rounded_share(catch.caught)} of the images of a new kind."
    if counts := metrics.confusion.get(TRUE_OOD):
        return f"{first}, and stops {_stopped(counts)} of the images from other data sets."
    return f"{first}. How many new kinds it will stop has not been tested."


def _stopped(verdicts: dict[str, int]) -> str:
    return rounded_share(1 - verdicts[KNOWN] / sum(verdicts.values()))


def _guessing(metrics: Metrics) -> float:
    """The accuracy of always naming the commonest class."""
    accepted = metrics.detector.acceptance
    sizes = [each.images for each in accepted.classes] if accepted else []
    return max(sizes) / sum(sizes) if sizes else 1 / max(len(metrics.classes), 2)


def _is_guessing(metrics: Metrics, chance: float) -> bool:
    """A few test images that are nearly all right prove nothing either way, and do not count as that."""
    images = metrics.detector.test_objects or metrics.sets[ID].count
    is_within_noise = share_interval(metrics.accuracy * images, images)[0] <= chance
    return is_within_noise and metrics.accuracy < (1 + chance) / 2


def expectations(metrics: Metrics) -> Iterator[str]:
    if accepted := metrics.detector.acceptance:
        yield _acceptance(metrics, accepted)
        if weak := _weak_classes(accepted.classes):
            yield f"Images of {listing(weak)} pass as their own class far less often than the others do."
    if metrics.detector.forecast:
        return
    if metrics.detector.other_known_images:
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
        yield "A forecast of new kinds takes three classes, or examples of new kinds (--novel FOLDER)."


def forecast_table(metrics: Metrics) -> Table | None:
    if not (forecast := metrics.detector.forecast):
        return None
    in_force = metrics.settings.detector["accept"]
    rows: list[list[str]] = []
    for accept in sorted({in_force, *(each.accept for each in forecast.shares)}, reverse=True):
        if catch := forecast.at(accept):
            spread = "" if catch.low is None else f" ({catch.low:.0%} to {catch.high:.0%})"
            setting = f"{100 * accept:g}%" + ", as it is set" * (accept == in_force)
            cells = [setting, f"{catch.caught:.0%}{spread}"]
            rows.append([Best(each) for each in cells] if accept == in_force else cells)
    note = f"{BASES[forecast.basis]} To change the setting: fastood calibrate RUN --accept SHARE"
    if (tried := len(forecast.aurocs)) > 1:
        is_best = forecast.aurocs[forecast.score] == max(forecast.aurocs.values())
        note = (
            f"Of {tried} scores, {forecast.score} was {'' if is_best else 'within noise of '}the best. {note}"
        )
    header = ["Known images accepted", "New kinds stopped"]
    return Table("Accept fewer known images, and you catch more new kinds", header, [rows], note=note)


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
        rows.append([each.name, f"{each.images:,}", *shares, f"{100 * low:.0f} to {high:.0%}"])
    total = len(metrics.classes)
    return Table(
        "Each class, among the images that set the thresholds",
        ["Class", "Images", "Accepted", "As itself", "95% interval"],
        [rows[:most]],
        note="As itself: accepted, and given its own class."
        + (f" Of {total:,} classes, these are the {most} weakest." if total > most else ""),
    )


def _weak_classes(classes: list[ClassAcceptance]) -> list[str]:
    usual = sum(each.right for each in classes) / max(1, sum(each.images for each in classes))
    return [
        each.name for each in classes if each.images > 2 and each.right < WEAK_SHARE * usual * each.images
    ]
