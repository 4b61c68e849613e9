"""All that a detector makes of a folder, for the commands that look at its images together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastood.detector.predictor import Predictor
from fastood.detector.sources import image_files, refuse_or_note
from fastood.images.opening import BadImage
from fastood.images.preparing import cropped
from fastood.runs.examples import picture
from fastood.runs.image_features import ImageFeatures
from fastood.system.errors import InputError
from fastood.system.preparation import Preprocessing
from fastood.system.terminal import printable, progress_bar


@dataclass(frozen=True, eq=False)
class Survey:
    """Row for row, of the sound images."""

    folder: Path
    files: list[Path]
    answers: list[dict[str, Any]]
    image_features: ImageFeatures
    preprocessing: Preprocessing
    skipped: dict[Path, str]  # The broken files, and what is wrong with each.

    def name(self, row: int) -> str:
        return str(self.files[row].relative_to(self.folder))

    def picture(self, row: int) -> bytes:
        """Read again, since few are shown."""
        try:
            return picture(cropped(self.preprocessing, self.files[row]))
        except BadImage as fault:
            raise InputError(f"{self.files[row]} has changed meanwhile: {fault}. Run this again.") from None


def survey(detector: Predictor, folder: Path, skip_bad: bool, files: list[Path] | None = None) -> Survey:
    """Of `files`, or of all images below `folder`."""
    given = files or image_files(folder)
    sound, answers, parts, skipped = [], [], [], {}

    def skip(at: int, fault: BadImage) -> None:
        refuse_or_note(given[at], at, fault, skip_bad)
        skipped[given[at]] = str(fault)

    with progress_bar(transient=True) as bar:
        task = bar.add_task(f"Judging {printable(folder)}", total=len(given), status="")
        for places, judged in detector.judge_all(given, skip):
            sound += [given[at] for at in places]
            answers += judged.answers
            parts.append(ImageFeatures.of(list(judged.pixels), judged.features, judged.scores, judged.logits))
            bar.update(task, completed=places[-1] + 1)
    if not sound:
        raise InputError(f"None of the images in {folder} can be used.")
    return Survey(folder, sound, answers, ImageFeatures.joined(parts), detector.preprocessing, skipped)
