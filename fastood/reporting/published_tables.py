"""Our figures beside a paper's, and the verdicts on its claims."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fastood.evaluation.metrics import METRICS
from fastood.reporting.table import MISSING, Table, section, spread_text
from fastood.studies.published import ACCURACY, Published
from fastood.studies.reproduction import KNOWN_IMAGES, MEAN_COLUMN, SEPARABILITY, Evidence, Reproduction

INTERVALS_NOTE = (
    "Each is paired by seed. Its interval is Student's t over the seeds: it is for these test images, and "
    "does not cover fresh ones. Within noise means that it holds zero, not that the two are equal. Between "
    "equals, one verdict in 20 is beyond noise by chance."
)


def reproduction_blocks(found: Reproduction) -> Iterator[Table | str]:
    study = found.study
    if study.caveat:
        yield study.caveat
    yield _accuracy_table(found)
    for metric in METRICS:
        if table := _detection_table(found, metric):
            yield table
    yield from _notes(found)
    if evidence := found.evidence():
        yield _claims_table(found, evidence)
    if found.departures:
        yield f"Warning: {found.departures}"


def _beside(found: Reproduction) -> str:
    study, original = found.study, found.study.original
    there = "" if original.title == study.title else f" for {original.title}"
    return f"with {study.title} known, beside {study.paper.name}'s figures{there}"


def _published_text(figure: Published | None) -> str:
    if figure is None:
        return MISSING
    return f"{figure.mean:.2f}" + ("" if figure.spread is None else f" ± {figure.spread:.2f}")


def _accuracy_table(found: Reproduction) -> Table:
    rows = [
        [
            runs.label,
            _published_text(found.published(ACCURACY, runs.method, "", KNOWN_IMAGES)),
            spread_text(runs.figure(ACCURACY, "", KNOWN_IMAGES)),
            str(min(map(len, runs.splits))),
        ]
        for runs in found.methods
    ]
    return Table(f"Accuracy {_beside(found)}", ["Method", "Published", "Ours", "Our seeds"], [rows])


def _detection_table(found: Reproduction, metric: str) -> Table | None:
    columns, sections = found.columns, []
    for line_metric, method, score in found.study.figures:
        for runs in found.methods:
            if (line_metric, method) != (metric, runs.method):
                continue
            if any(ours := [runs.figure(metric, score, column) for column in columns]):
                theirs = [found.published(metric, method, score, column) for column in columns]
                rows = [["published", *map(_published_text, theirs)], ["ours", *map(spread_text, ours)]]
                sections.append(section(f"{runs.label} / {score}", rows))
    if not sections:
        return None
    header = ["Method / score", "Source", *(column.name for column in columns)]
    note = f"In percent. Our ± is the standard deviation over seeds.{_mean_note(found)}"
    return Table(f"{METRICS[metric]} {_beside(found)}", header, sections, 2, note)


def _mean_note(found: Reproduction) -> str:
    averaged = [name for each in found.columns if each.name == MEAN_COLUMN for name in each.parts]
    return f" The mean is over {', '.join(averaged)}." if averaged else ""


def _notes(found: Reproduction) -> Iterator[str]:
    study, original = found.study, found.study.original
    sentences = [*study.paper.notes, *study.notes]
    if original.splits:
        ours = len(found.methods[0].splits)
        sentences.append(
            f"The paper's figures are means over {len(original.splits)} splits, and ours over {ours}."
        )
    here, there = found.example.ood_sets, list(original.shipped().data.ood)
    if study.by_level and here and set(here) != set(there):
        sentences.append(f"True OOD is {', '.join(here)} here, and {', '.join(there)} in the paper.")
    if sentences:
        yield " ".join(sentences)


def _claims_table(found: Reproduction, evidence: Sequence[Sequence[Evidence]]) -> Table:
    sections = [section(each[0].claim.text, list(map(_evidence_cells, each))) for each in evidence]
    header = ["Claim", "Set", "Published", "Ours", "95% interval", "Seeds", "Verdict"]
    units = "in points of AUROC or accuracy"
    if any(each[0].claim.metric == SEPARABILITY for each in evidence):
        units += ", or in units of separability"
    note = f"Figures are differences {units}. {INTERVALS_NOTE}"
    note += _mean_note(found)
    if any(part.verdict is None for each in evidence for part in each):
        note += " One seed gives no interval, and so no verdict."
    title = f"The claims of {found.study.paper.name}, with {found.study.title} known"
    return Table(title, header, sections, 2, note, "claims", panels=True)


def _evidence_cells(evidence: Evidence) -> list[str]:
    interval = evidence.interval
    return [
        evidence.column,
        MISSING if evidence.published is None else f"{evidence.published:+.2f}",
        f"{fmean(evidence.gaps):+.2f}",
        f"[{interval.low:+.2f}, {interval.high:+.2f}]" if interval else MISSING,
        str(len(evidence.gaps)),
        evidence.verdict or MISSING,
    ]
