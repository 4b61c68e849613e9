"""The part that only the report of one run has, for the terminal and for Markdown."""

from collections.abc import Iterator
from dataclasses import replace

from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.results import Result
from fastood.reporting import run_tables
from fastood.reporting.expectations import classes_table, forecast_table
from fastood.reporting.run_lead import run_lead
from fastood.reporting.summary import FEW_CLASSES, verdicts_table
from fastood.reporting.table import MISSING, Block, Table
from fastood.reporting.thumbnails import KNOWN_SHOWN, Gallery, doubtful_gallery, known_galleries

FEW_IMAGES = 5  # What fits a terminal.


def run_blocks(result: Result, warnings: list[str], in_full: bool) -> Iterator[Block]:
    judged = JudgedImages(result)
    lead, most = run_lead(judged), run_tables.MOST_CLASSES if in_full else FEW_CLASSES
    for block in (lead.headline, lead.counts, lead.note, lead.expectations, lead.advice):
        if block:
            yield block
    yield from warnings
    yield from filter(None, [forecast_table(result.metrics), classes_table(result.metrics, most)])
    if len(result.metrics.levels) > 1 and (by_set := verdicts_table(result.metrics)):
        yield replace(by_set, note="")  # The lead has said it.
    yield from run_tables.novel_tables(judged, most)
    if len((matrix := judged.class_matrix(most)).classes) > 1:
        yield run_tables.matrix_table(matrix)
        if matrix.partial:
            yield run_tables.mistakes_table(judged, most)
    shown = KNOWN_SHOWN if in_full else FEW_IMAGES
    if doubtful := doubtful_gallery(result, 2 * shown, pictures=False):
        yield _file_table(doubtful)
    yield from map(_file_table, known_galleries(judged, shown, pictures=False))


def _file_table(gallery: Gallery) -> Table:
    rows = [
        [each.source, each.label, each.prediction, each.verdict or MISSING] for each in gallery.thumbnails
    ]
    return Table(gallery.title, ["File", "Class", "Class given", "Verdict"], [rows], 4, gallery.note)
