import gzip
import re

import numpy as np
import pytest

from fastood.cli import demo_data


@pytest.mark.slow
@pytest.mark.pages
def test_the_demo_trains_compares_predicts_and_reports(cli, tmp_path, monkeypatch):
    for split, count in (("train", 400), ("t10k", 60)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        noise = np.random.default_rng(count).integers(20, size=(count, 28, 28), dtype=np.uint8)
        images = noise + 25 * labels[:, None, None]
        for name, header, values in (("images-idx3", 16, images), ("labels-idx1", 8, labels)):
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(
                gzip.compress(bytes(header) + values.tobytes())
            )
    monkeypatch.setattr(demo_data, "DEBIAN_COPY", tmp_path)
    monkeypatch.setattr(demo_data, "PHOTO_CROPS", 200)
    monkeypatch.chdir(tmp_path)
    outcome = cli("demo")
    assert outcome.status == 0, outcome.err
    assert re.search(r"Accuracy( +\d+\.\d\d){3}", outcome.out) and "Bag (held out)" in outcome.out
    assert re.search(r"Digits and noise called something else( +\d+\.\d%){3}", outcome.out)
    page = (tmp_path / "fastood-demo/report.html").read_text()
    assert all(method in page for method in ("erm", "intra_mixup", "ternary_mixoe"))
    assert cli("demo").err.count("is finished, and is left as it is") == 3
