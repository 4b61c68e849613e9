import pytest

from fastood.beton.reader import Beton


@pytest.fixture
def converted(cli, tmp_path):
    """Run `fastood convert`, and give the beton."""

    def run(kind, source, *options):
        outcome = cli("convert", kind, source, tmp_path / "out.beton", *options)
        assert outcome.status == 0, outcome.err
        return Beton(tmp_path / "out.beton")

    return run


@pytest.fixture
def refusal(cli, tmp_path):
    """Run `fastood convert`, and give the message with which it refuses."""

    def run(kind, source, *options):
        outcome = cli("convert", kind, source, tmp_path / "out.beton", *options)
        assert outcome.status == 2, outcome.err
        return outcome.err

    return run
