"""One run's verdicts and classes, as tables whose size does not grow with the number of classes."""

from fastood.analysis.judged_images import ClassMatrix, JudgedImages
from fastood.reporting.summary import verdict_cells
from fastood.reporting.table import MISSING, Table, section, share

MOST_CLASSES = 20
CLASSES_PER_KIND = 3
MATRIX_TITLE = "Known images by their class (rows) and the class given (columns)"


def novel_tables(judged: JudgedImages, most: int = MOST_CLASSES) -> list[Table]:
    """The verdicts and the classes given to each held-out class and each set of data.ood."""
    held_out, has_verdicts = judged.held_out_classes(), bool(judged.choices)
    if not (kinds := [*held_out[:most], *judged.ood_sets()]):
        return []
    cut = ""
    if len(held_out) > most:
        which = "that most often passed as known" if has_verdicts else "first"
        cut = f"Of {len(held_out):,} held-out classes, these are the {most} {which}."
    verdicts, classes = [], []
    for kind in kinds:
        is_held_out = kind.set_name in judged.result.metrics.levels
        name = f"{kind.name} ({kind.set_name})" if is_held_out else kind.name
        if has_verdicts:
            verdicts.append([name, *verdict_cells(kind.set_name, judged.verdict_counts(kind.rows))])
        given = judged.classes_given(kind.rows)
        # One more class takes no more room than a line for the rest would.
        if len(rest := given[CLASSES_PER_KIND:]) > 1:
            _, counts, passes = zip(*rest, strict=True)
            given[CLASSES_PER_KIND:] = [(f"({len(rest):,} other classes)", sum(counts), sum(passes))]
        rows = [[each, f"{count:,}", f"{passed:,}"] for each, count, passed in given]
        classes.append(section(name, rows))
    header = ["Class or set", "Class given", "Images", "Passed as known"]
    taken_for = Table("The classes that novel images were taken for", header, classes, 2, cut)
    if not has_verdicts:
        return [taken_for.without(3)]
    header = ["Class or set", *judged.choices, "Right"]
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
    lines = list(enumerate(zip(matrix.counts, matrix.sizes, strict=True)))
    right = [share(counts[at], size) if size else MISSING for at, (counts, size) in lines]
    if not matrix.partial:
        return ["Right"], [[each] for each in right]
    return ["Other", "Right"], [[f"{size - sum(counts):,}", right[at]] for at, (counts, size) in lines]


def matrix_table(matrix: ClassMatrix) -> Table:
    """The columns are numbered, since names would make it too wide."""
    header, ends = matrix_ends(matrix)
    numbers = [str(at + 1) for at in range(len(matrix.classes))]
    rows = [
        [f"{number:>{len(numbers[-1])}} {name}", *(f"{count:,}" for count in counts), *end]
        for number, name, counts, end in zip(numbers, matrix.classes, matrix.counts, ends, strict=True)
    ]
    return Table(MATRIX_TITLE, ["Class", *numbers, *header], [rows], note=matrix_note(matrix))


def mistakes_table(judged: JudgedImages, most: int = MOST_CLASSES) -> Table:
    rows = [
        [label, given, f"{count:,}", share(count, judged.class_sizes[label])]
        for label, given, count in judged.mistakes[:most]
    ]
    return Table("The most frequent mistakes", ["Class", "Class given", "Images", "Of its class"], [rows], 2)
