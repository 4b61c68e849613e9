"""`fastood.Detector`. What only some of its methods need is imported when they are called."""

from pathlib import Path
from typing import Any

from fastood.detector.predictor import PathLike, Predictor
from fastood.metrics.thresholds import Thresholds
from fastood.system.extras import needing_extra


class Detector(Predictor):
    """A finished run that judges new images. Make one with `Detector.load` or `fastood.build`.

    Several threads may call it at once, and it can be pickled. On a CPU it works after a fork. `scan`,
    `calibrate` and `export` read the run's folder, so leave that where it was.

    Attributes:
        classes: The names of the classes, in the order of the logits.
        classifier: The `nn.Module` from normalised images to logits, with `.features(images)` and `.head`.
            Its largest logit is the class that `predict` gives, so a built detector's has the kernel head.
        network: The same backbone with its linear head, which gives scores such as `msp`.
        thresholds: Has `.upper` and `.domain`.

    Example:
        >>> detector = fastood.Detector.load("runs/mine")
        >>> detector.predict("photo.jpg")[0]["verdict"]
    """

    def scan(
        self, folder: PathLike, output: PathLike | None = None, *, skip_bad: bool = False
    ) -> dict[str, Any]:
        """Say what a folder holds as a whole: nothing unusual, a new kind, or a shift of everything.

        Args:
            folder: Fresh images, such as a day's.
            output: The folder to write the page and the groups to. By default nothing is written.
            skip_bad: Whether to leave out a broken image, and not raise.

        Returns:
            What scan.json holds.

        Example:
            >>> detector.scan("today")["summary"]
        """
        from fastood.detector.scanning.scan import scan

        return scan(self, Path(folder), optional_path(output), skip_bad)

    def calibrate(
        self,
        known: PathLike | None = None,
        unrelated: PathLike | None = None,
        accept: float | None = None,
        *,
        skip_bad: bool = False,
    ) -> dict[str, Any]:
        """Set the thresholds anew, here and in the run's folder. What is not given stays as it was.

        Args:
            known: A folder of images of the known classes. Any that were trained on are left out.
            unrelated: A folder of images of other things, to set the domain gate with.
            accept: The share of known images to accept.
            skip_bad: Whether to leave out a broken image, and not raise.

        Returns:
            What metrics.json then holds.

        Example:
            >>> detector.calibrate(accept=0.9)
        """
        from fastood.detector.calibrate import calibrate

        metrics = calibrate(
            self.folder, optional_path(known), optional_path(unrelated), accept, skip_bad, lambda: self
        )
        self.thresholds = Thresholds.saved(metrics["detector"])
        return metrics

    def export(self, path: PathLike, *, int8: bool = False) -> dict[str, Any]:
        """Write the detector as one ONNX file, or its network's weights alone.

        Args:
            path: A .onnx file, which needs the extra `onnx`, or a .safetensors file for the weights.
            int8: Whether to quantise the ONNX file's network, and set its thresholds again.

        Returns:
            The file's metadata. With `int8`, its `agreement` says how often the answers stay the same.

        Example:
            >>> detector.export("detector.onnx")["classes"]
        """
        from fastood.runs.export_weights import SUFFIX, export_weights

        if Path(path).suffix.lower() == SUFFIX:
            return export_weights(self.folder, Path(path), int8, self._trust_code)

        with needing_extra("onnx", "Exporting to ONNX"):
            from fastood.detector.exporting.export import export

        on_cpu = self.scorer.device.type == "cpu"
        detector = self if on_cpu else self.load(self.folder, "cpu", trust_code=self._trust_code)
        return export(detector, Path(path), int8)


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
