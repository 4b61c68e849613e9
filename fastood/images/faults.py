"""The reasons for which one image cannot be used."""

from fastood.images.ranges import Span, extremes_of


class BadImage(Exception):
    """One image cannot be used; the message says why."""


class TooLarge(BadImage):
    """It has more pixels than a limit allows."""


class NeedsRange(BadImage):
    """It has over 8 bits, and its depth does not say which values are black and white."""

    def __init__(self, consequence: str, spans: list[Span]) -> None:
        darkest, brightest = extremes_of(spans)
        super().__init__(
            f"its values run from {darkest:g} to {brightest:g}, so {consequence}. Save it in 8 bits, or make "
            "the detector from images that are converted with --range"
        )
        self.spans = spans
