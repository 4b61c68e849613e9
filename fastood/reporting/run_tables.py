"""One run's verdicts and classes, as tables whose size does not grow with the number of classes."""

from collections.abc import Mapping

from fastood.evaluation.metrics import repeated_pools
from fastood.reporting.layouts import MISSING, Table, section
from fastood.reporting.run_lead import share
from fastood.reporting.verdict_tables import right_verdict
from fastood.studies.outcomes import ClassMatrix, Outcomes

MOST_CLASSES = 20
CLASSES_PER_KIND = 3
MATRIX_TITLE = "Known images by their class (rows) and the class given (columns)"


def verdicts_by_set(outcomes: Outcomes) -> Table | None:
    if not outcomes.choices:
        return None
    result = outcomes.result
    repeats = repeated_pools(result.counts)
    rows = [
        [name, *_verdict_cells(name, outcomes.verdict_counts(members))]
        for name, members in result.members.items()
        if name not in repeats
    ]
    return Table(f"Verdicts by {' and '.join(result.gates)}", ["Set", *outcomes.choices, "Right"], [rows])


def novel_tables(outcomes: Outcomes, most: int = MOST_CLASSES) -> list[Table]:
    """The verdicts and the classes given to each held-out class and each set of data.ood."""
    held_out, judged = outcomes.held_out_classes(), bool(outcomes.choices)
    if not (kinds := [*held_out[:most], *outcomes.ood_sets()]):
        return []
    cut = ""
    if len(held_out) > most:
        which = "that most often passed as known" if judged else "first"
        cut = f"Of {len(held_out):,} held-out classes, these are the {most} {which}."
    verdicts, classes = [], []
    for kind in kinds:
        name = f"{kind.name} ({kind.set_name})" if kind.set_name in outcomes.result.levels else kind.name
        if judged:
            verdicts.append([name, *_verdict_cells(kind.set_name, outcomes.verdict_counts(kind.rows))])
        given = outcomes.classes_given(kind.rows)
        # One more class takes no more room than a line for the rest would.
        if len(rest := given[CLASSES_PER_KIND:]) > 1:
            _, counts, passes = zip(*rest, strict=True)
            given[CLASSES_PER_KIND:] = [(f"({len(rest):,} other classes)", sum(counts), sum(passes))]
        rows = [[each, f"{count:,}", *[f"{passed:,}"] * judged] for each, count, passed in given]
        classes.append(section(name, rows))
    header = ["Class or set", "Class given", "Images", *["Passed as known"] * judged]
    taken_for = Table("The classes that novel images were taken for", header, classes, 2, cut)
    if not judged:
        return [taken_for]
    header = ["Class or set", *outcomes.choices, "Right"]
    return [Table("Verdicts on novel images", header, [verdicts], note=cut), taken_for]


def matrix_note(matrix: ClassMatrix) -> str:
    if not matrix.partial:
        return ""
    return (
        f"Of {matrix.all_classes:,} classes, these are the {len(matrix.classes)} in the most frequent "
        "mistakes. Other counts the images given any class that is not shown."
    )


def matrix_ends(matrix: ClassMatrix) -> tuple[list[str], list[list[str]]]:
    """The columns that follow the classes: their names, and their cells row by row."""
    rows = [
        [*[f"{size - sum(counts):,}"] * matrix.partial, share(counts[at], size) if size else MISSING]
        for at, (counts, size) in enumerate(zip(matrix.counts, matrix.sizes, strict=True))
    ]
    return [*["Other"] * matrix.partial, "Right"], rows


def matrix_table(matrix: ClassMatrix) -> Table:
    """The columns are numbered, since names would make it too wide."""
    header, ends = matrix_ends(matrix)
    numbers = [str(at + 1) for at in range(len(matrix.classes))]
    rows = [
        [f"{number:>{len(numbers[-1])}} {name}", *(f"{count:,}" for count in counts), *end]
        for number, name, counts, end in zip(numbers, matrix.classes, matrix.counts, ends, strict=True)
    ]
    return Table(MATRIX_TITLE, ["Class", *numbers, *header], [rows], note=matrix_note(matrix))


def mistakes_table(outcomes: Outcomes, most: int = MOST_CLASSES) -> Table:
    rows = [
        [label, given, f"{count:,}", share(count, outcomes.class_sizes[label])]
        for label, given, count in outcomes.mistakes[:most]
    ]
    return Table("The most frequent mistakes", ["Class", "Class given", "Images", "Of its class"], [rows], 2)


def _verdict_cells(set_name: str, counts: Mapping[str, int]) -> list[str]:
    right = share(counts[right_verdict(set_name, counts)], sum(counts.values()))
    return [*(f"{count:,}" for count in counts.values()), right]
