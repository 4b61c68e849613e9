"""What only the page of one run has. For a built detector, that is the whole page."""

from typing import Any

from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.results import Result
from fastood.reporting import figures, plots, run_tables
from fastood.reporting.expectations import classes_table, forecast_table
from fastood.reporting.html import render
from fastood.reporting.run_lead import run_lead
from fastood.reporting.summary import detection_table, verdicts_table
from fastood.reporting.thumbnails import doubtful_gallery, known_galleries, novel_galleries


def run_content(result: Result) -> dict[str, Any]:
    """For run.html."""
    judged = JudgedImages(result)
    matrix = judged.class_matrix(run_tables.MOST_CLASSES)
    return {
        "lead": run_lead(judged),
        "doubtful": doubtful_gallery(result),
        "forecast": forecast_table(result.metrics),
        "by_class": classes_table(result.metrics, run_tables.MOST_CLASSES),
        "novel": run_tables.novel_tables(judged),
        "novel_galleries": novel_galleries(judged),
        "matrix": matrix,
        "matrix_title": run_tables.MATRIX_TITLE,
        "matrix_ends": run_tables.matrix_ends(matrix),
        "matrix_note": run_tables.matrix_note(matrix),
        "mistakes": run_tables.mistakes_table(judged) if matrix.partial and matrix.classes else None,
        "galleries": known_galleries(judged),
        "histograms": list(figures.histograms(result)),
        "verdicts": verdicts_table(result.metrics),
    }


def render_detector(result: Result, warnings: list[str]) -> str:
    with plots.styled():
        return render(
            "detector.html",
            title=f"The detector {result.run.folder.absolute().name}",
            run=run_content(result),
            warnings=warnings,
            detection=detection_table(result.metrics) if result.metrics.rows else None,
            backbone=result.recipe.model.factory or result.recipe.model.name,
        )
