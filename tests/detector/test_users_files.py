"""No command replaces or deletes what it did not write."""

import errno
from pathlib import Path

import pytest

from tests.inspection_line import CLASSES, SMALL, save_parts

pytestmark = pytest.mark.slow

WITH_A_KIND = dict.fromkeys(CLASSES, 25) | {"clip": 12}


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["report.html", "run.json", "detector.json", "notes.txt", "data/mine.png"])
def test_a_build_refuses_a_folder_that_holds_something_else(line, cli, name):
    (file := Path("mine", name)).parent.mkdir(parents=True)
    file.write_text("mine")
    outcome = cli("build", "photos", "mine", *SMALL)
    assert outcome.status == 2
    assert "holds other files" in outcome.err
    assert contents("mine") == {file: b"mine"}


def test_another_program_s_run_is_not_taken_for_one_of_ours(line, cli):
    Path("mine").mkdir()
    for name in ("run.json", "recipe.yaml"):
        Path("mine", name).write_text("{}")
    assert cli("build", "photos", "mine", *SMALL).status == 2
    assert set(contents("mine").values()) == {b"{}"}


def test_the_photographs_never_become_a_run_s_data(line, cli):
    Path("new").mkdir()
    Path("photos").rename("new/data")
    before = contents("new")
    assert cli("build", "new/data", "new", *SMALL).status == 2
    assert contents("new") == before


@pytest.mark.parametrize("command", ["train", "demo", "reproduce"])
def test_other_commands_refuse_such_a_folder_too(data, cli, tmp_path, command):
    (tmp_path / "report.html").write_text("mine")
    arguments = {
        "train": [data / "recipe.yaml", f"output={tmp_path}"],
        "demo": ["--output", tmp_path],
        "reproduce": ["groceries", f"output={tmp_path}"],
    }
    assert "holds other files" in cli(command, *arguments[command]).err
    assert contents(tmp_path) == {tmp_path / "report.html": b"mine"}


def test_a_log_that_the_shell_has_opened_is_no_obstacle(line, cli):
    Path("new").mkdir()
    Path("new/build.log").touch()
    assert cli("build", "photos", "new", *SMALL).status == 0


@pytest.mark.parametrize("was_a_scan", [False, True])
@pytest.mark.parametrize("kind", ["hidden", "link", "broken link"])
def test_a_scan_keeps_hidden_files_and_links_under_groups(line, cli, was_a_scan, kind):
    save_parts(Path("today"), WITH_A_KIND, 1)
    if was_a_scan:
        assert cli("scan", "run", "today", "--output", "out").status == 0
    (own := Path("out/groups/.mine")).parent.mkdir(parents=True, exist_ok=True)
    if kind == "hidden":
        own.write_text("mine")
    else:
        own.symlink_to(line / ("photos" if kind == "link" else "gone"))
    assert cli("scan", "run", "today", "--output", "out").status == 2
    assert own in own.parent.iterdir()


@pytest.mark.parametrize("output", ["photos", "photos/scan", "photos/nut/scan"])
def test_a_scan_writes_nothing_among_the_known_images(line, cli, output):
    save_parts(Path("today"), WITH_A_KIND, 1)
    before = contents("photos")
    assert cli("scan", "run", "today", "--output", output).status == 2
    assert contents("photos") == before


def test_a_scan_that_fails_leaves_the_earlier_one_whole(line, cli, monkeypatch):
    def full_disk(path, content):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    save_parts(Path("today"), WITH_A_KIND, 1)
    assert cli("scan", "run", "today", "--output", "out").status == 0
    before = contents("out")
    monkeypatch.setattr("fastood.detector.scanning.folder.write_bytes", full_disk)
    assert cli("scan", "run", "photos", "--output", "out").status != 0
    assert contents("out") == before
