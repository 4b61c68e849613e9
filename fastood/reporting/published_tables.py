"""Our figures beside a paper's, and the verdicts on its claims."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fastood.analysis.paper_studies import PAPERS_WAY
from fastood.analysis.published import ACCURACY
from fastood.analysis.reproduction import KNOWN_IMAGES, MEAN_COLUMN, SEPARABILITY, Evidence, Reproduction
from fastood.metrics.ood import METRICS
from fastood.reporting.table import MISSING, Table, section, spread_text

INTERVALS_NOTE = (
    "Each is paired by seed. Its 95% interval is Student's t over the seeds: it is for these test images, "
    "and does not cover fresh ones. Within noise means that it holds zero, not that the two are equal. "
    "Between equals, one verdict in 20 is beyond noise by chance."
)


def reproduction_blocks(found: Reproduction) -> Iterator[Table | str]:
    study, evidence = found.study, found.evidence()
    if study.caveat:
        yield study.caveat
    yield _accuracy_table(found)
    for metric in METRICS:
        if table := _detection_table(found, metric):
            yield table
    yield from _notes(found)
    if any(claim.metric == SEPARABILITY for claim in study.claims):
        yield _separability_table(found)
    if evidence:
        yield _claims_table(found, evidence)
    if untested := len(study.claims) - len(evidence):
        yield f"Of the study's {len(study.claims)} claims, these runs leave {untested} untested."
    if found.departures:
        yield f"Warning: {found.departures}"


def _beside(found: Reproduction) -> str:
    study = found.study
    there = f" for {study.other_data}" if study.other_data else ""
    return f"with {study.title} known, beside {study.paper.name}'s figures{there}"


def _there(found: Reproduction) -> str:
    """Follows the word "published", so that no figure of another data set stands unmarked."""
    return f", {found.study.other_data}" if found.study.other_data else ""


def _accuracy_table(found: Reproduction) -> Table:
    rows = []
    for runs in found.methods:
        theirs = spread_text(found.published(ACCURACY, runs.method, "", KNOWN_IMAGES), scale=1)
        ours = spread_text(runs.figure(ACCURACY, "", KNOWN_IMAGES))
        rows.append([runs.label, theirs, ours, str(min(map(len, runs.splits)))])
    header = ["Method", f"Published{_there(found)}", "Ours", "Our seeds"]
    return Table(f"Accuracy {_beside(found)}", header, [rows])


def _detection_table(found: Reproduction, metric: str) -> Table | None:
    columns, sections = found.columns, []
    for line_metric, method, score in found.study.figures:
        for runs in found.methods:
            if (line_metric, method) != (metric, runs.method.removesuffix(PAPERS_WAY)):
                continue
            if any(ours := [runs.figure(metric, score, column) for column in columns]):
                theirs = [spread_text(found.published(metric, method, score, each), 1) for each in columns]
                rows = [[f"published{_there(found)}", *theirs], ["ours", *map(spread_text, ours)]]
                sections.append(section(f"{runs.label} / {score}", rows))
    if not sections:
        return None
    header = ["Method / score", "Source", *(column.name for column in columns)]
    note = f"In percent. Our ± is the standard deviation over seeds.{_mean_note(found)}"
    return Table(f"{METRICS[metric]} {_beside(found)}", header, sections, 2, note)


def _separability_table(found: Reproduction) -> Table:
    rows = []
    for runs in found.methods:
        ours = [runs.figure(SEPARABILITY, "", column) for column in found.columns]
        theirs = found.published(SEPARABILITY, runs.method, "", found.columns[-1])
        rows.append([runs.label, *(spread_text(each, scale=1, digits=3) for each in (*ours, theirs))])
    header = ["Method", *(column.name for column in found.columns), "published"]
    note = (
        "The paper's statistic is that of the angles and spreads averaged over the sets, and its published "
        f"figure is over all of its own.{_mean_note(found)}"
    )
    return Table(f"Our angular separability with {found.study.title} known", header, [rows], note=note)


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
    header = ["Claim", "Set", f"Published{_there(found)}", "Ours", "95% interval", "Seeds", "Verdict"]
    units = "in points of AUROC or accuracy"
    if any(each[0].claim.metric == SEPARABILITY for each in evidence):
        units += ", or in units of separability"
    note = f"Figures are differences {units}. {INTERVALS_NOTE}{_mean_note(found)}"
    if any(part.verdict is None for each in evidence for part in each):
        note += " One seed gives no interval, and so no verdict."
    title = f"The claims of {found.study.paper.name}, with {found.study.title} known"
    return Table(title, header, sections, 2, note, "claims", panels=True)


def _evidence_cells(evidence: Evidence) -> list[str]:
    form = "+.3f" if evidence.claim.metric == SEPARABILITY else "+.2f"
    interval = evidence.interval
    return [
        evidence.column,
        MISSING if evidence.published is None else f"{evidence.published:{form}}",
        f"{fmean(evidence.gaps):{form}}",
        f"[{interval.low:{form}}, {interval.high:{form}}]" if interval else MISSING,
        str(len(evidence.gaps)),
        evidence.verdict or MISSING,
    ]
