"""Without an extra's library, its command says what to install."""

import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "library", "module", "command"),
    [
        ("onnx", "onnx", "fastood.detector.exporting.export", ["export", "{run}", "out.onnx"]),
        ("parquet", "pyarrow", "fastood.converters.parquet", ["convert", "parquet", "shards", "out.beton"]),
        ("serve", "uvicorn", "fastood.detector.serving.server", ["serve", "{run}"]),
    ],
)
def test_it_gives_the_line_for_pip(cli, trained, monkeypatch, tmp_path, extra, library, module, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    outcome = cli(*(word.format(run=trained) for word in command))
    assert outcome.status == 2
    assert f"pip install 'fastood[{extra}]'" in outcome.err
