"""Our figures beside a paper's, and the verdicts on its claims."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fastood.analysis.intervals import Figure
from fastood.analysis.paper_studies import PAPERS_WAY
from fastood.analysis.published import ACCURACY, Published
from fastood.analysis.reproduction import (
    HOLDS,
    KNOWN_IMAGES,
    MEAN_COLUMN,
    NOISE,
    OPPOSITE,
    SEPARABILITY,
    Evidence,
    Reproduction,
)
from fastood.metrics.ood import METRICS
from fastood.reporting.table import MISSING, Best, Table, section, spread_text

SHORT_VERDICTS = {HOLDS: "holds", OPPOSITE: "opposite", NOISE: "within noise", None: "no verdict"}
INTERVALS_NOTE = (
    "Each is paired by seed. Its 95% interval is Student's t over the seeds: it is for these test images, "
    "and does not cover fresh ones. Within noise means that it holds zero, not that the two are equal. "
    "Between equals, one verdict in 20 is beyond noise by chance."
)


def reproduction_blocks(found: Reproduction, compact: bool = False) -> Iterator[Table | str]:
    """With `compact`, a claim takes one line. That is too wide for a terminal."""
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
        yield _claims_grid(found, evidence) if compact else _claims_table(found, evidence)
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


def _figure_text(figure: Published | Figure | None, digits: int = 2) -> str:
    """As it is, where `spread_text` turns a fraction into percent."""
    if figure is None:
        return MISSING
    return f"{figure.mean:.{digits}f}" + ("" if figure.spread is None else f" ± {figure.spread:.{digits}f}")


def _accuracy_table(found: Reproduction) -> Table:
    rows = [
        [
            runs.label,
            _figure_text(found.published(ACCURACY, runs.method, "", KNOWN_IMAGES)),
            spread_text(runs.figure(ACCURACY, "", KNOWN_IMAGES)),
            str(min(map(len, runs.splits))),
        ]
        for runs in found.methods
    ]
    header = ["Method", f"Published{_there(found)}", "Ours", "Our seeds"]
    return Table(f"Accuracy {_beside(found)}", header, [rows])


def _detection_table(found: Reproduction, metric: str) -> Table | None:
    columns, sections = found.columns, []
    for line_metric, method, score in found.study.figures:
        for runs in found.methods:
            if (line_metric, method) != (metric, runs.method.removesuffix(PAPERS_WAY)):
                continue
            if any(ours := [runs.figure(metric, score, column) for column in columns]):
                theirs = [found.published(metric, method, score, column) for column in columns]
                rows = [
                    [f"published{_there(found)}", *map(_figure_text, theirs)],
                    ["ours", *map(spread_text, ours)],
                ]
                sections.append(section(f"{runs.label} / {score}", rows))
    if not sections:
        return None
    header = ["Method / score", "Source", *(column.name for column in columns)]
    note = f"In percent. Our ± is the standard deviation over seeds.{_mean_note(found)}"
    return Table(f"{METRICS[metric]} {_beside(found)}", header, sections, 2, note)


def _separability_table(found: Reproduction) -> Table:
    rows = [
        [
            runs.label,
            *(_figure_text(runs.figure(SEPARABILITY, "", each), 3) for each in found.columns),
            _figure_text(found.published(SEPARABILITY, runs.method, "", found.columns[-1]), 3),
        ]
        for runs in found.methods
    ]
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
    return Table(
        _claims_title(found), header, sections, 2, _claims_note(found, evidence), "claims", panels=True
    )


def _claims_grid(found: Reproduction, evidence: Sequence[Sequence[Evidence]]) -> Table:
    cells = [{line.column: _verdict_cell(line) for line in lines} for lines in evidence]
    names = [each.name for each in (*found.columns, KNOWN_IMAGES) if any(each.name in row for row in cells)]
    rows = [
        [lines[0].claim.text, str(len(lines[0].gaps)), *(row.get(name, "") for name in names)]
        for lines, row in zip(evidence, cells, strict=True)
    ]
    header = ["Claim", "Seeds", *names]
    return Table(_claims_title(found), header, [rows], len(header), _claims_note(found, evidence), "claims")


def _claims_title(found: Reproduction) -> str:
    return f"The claims of {found.study.paper.name}, with {found.study.title} known"


def _claims_note(found: Reproduction, evidence: Sequence[Sequence[Evidence]]) -> str:
    units = "in points of AUROC or accuracy"
    if any(each[0].claim.metric == SEPARABILITY for each in evidence):
        units += ", or in units of separability"
    note = f"Figures are differences {units}. {INTERVALS_NOTE}{_mean_note(found)}"
    if any(part.verdict is None for each in evidence for part in each):
        note += " One seed gives no interval, and so no verdict."
    return note


def _verdict_cell(evidence: Evidence) -> str:
    cell = f"{SHORT_VERDICTS[evidence.verdict]}: {_gap_text(evidence, fmean(evidence.gaps))}"
    if evidence.interval:
        cell += f" {_interval_text(evidence)}"
    return Best(cell) if evidence.verdict in (HOLDS, OPPOSITE) else cell


def _gap_text(evidence: Evidence, gap: float) -> str:
    return f"{gap:+.3f}" if evidence.claim.metric == SEPARABILITY else f"{gap:+.2f}"


def _interval_text(evidence: Evidence) -> str:
    interval = evidence.interval
    return (
        f"[{_gap_text(evidence, interval.low)}, {_gap_text(evidence, interval.high)}]"
        if interval
        else MISSING
    )


def _evidence_cells(evidence: Evidence) -> list[str]:
    return [
        evidence.column,
        MISSING if evidence.published is None else _gap_text(evidence, evidence.published),
        _gap_text(evidence, fmean(evidence.gaps)),
        _interval_text(evidence),
        str(len(evidence.gaps)),
        evidence.verdict or MISSING,
    ]
