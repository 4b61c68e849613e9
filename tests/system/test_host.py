"""Inside another program, fastood leaves the process as it was. It needs nothing that only Linux has."""

import ctypes
import platform
import re
import subprocess
import sys
import threading
import warnings
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import pytest
import torch
from PIL import Image

import fastood
from fastood.images import opening
from fastood.models.foreign_files import read_state_dicts
from fastood.system import linux
from fastood.system.environment import environment
from fastood.system.files import atomic_write
from fastood.system.host import free_memory, has_fast_bfloat16
from fastood.system.terminal import note
from tests.images.test_opening import ASCII, directory, jpeg_with, tiff
from tests.support import ROOT, toy_recipe

CPU = torch.device("cpu")
PILLOW_IS_UNCHANGED = """
import sys
from pathlib import Path
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin

def state():
    limits = PngImagePlugin.MAX_TEXT_CHUNK, Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    return limits, dict(TiffImagePlugin.OPEN_INFO), dict(Image.OPEN), dict(Image.EXTENSION)

Image.init()
before = state()
from fastood.images.opening import open_rgb
for name in sys.argv[1:]:
    open_rgb(Path(name))
assert state() == before
"""


@pytest.mark.slow
def test_pillow_is_left_as_it_was(tmp_path):
    (tmp_path / "deep.tif").write_bytes(tiff([[0, 4095]], 12, ">", {262: 0}))
    files = tmp_path / "deep.tif", ROOT / "tests/fixtures/images/turned.heic"
    subprocess.run([sys.executable, "-c", PILLOW_IS_UNCHANGED, *files], check=True)


def test_two_threads_that_open_images_leave_the_warning_filters_alone(monkeypatch):
    """The first to begin is the first to end, so no saved list of filters can be the right one."""
    inside, go_on = ([threading.Event(), threading.Event()] for _ in range(2))

    def waiting(image, *_):
        inside[image.width - 1].set()
        assert go_on[image.width - 1].wait(60)
        return image

    monkeypatch.setattr(opening, "as_seen", waiting)
    before, reads = list(warnings.filters), []
    with ThreadPoolExecutor(2) as pool:
        for at in range(2):
            reads.append(pool.submit(opening.open_rgb, Image.new("RGB", (at + 1, 1))))
            assert inside[at].wait(60)
        warnings.filterwarnings("error", "The program's own")
        own = warnings.filters[0]
        for at in range(2):
            go_on[at].set()
            reads[at].result()
    assert warnings.filters == [own, *before]


def test_a_program_whose_warnings_are_errors_gets_the_same_pixels():
    cut_short = directory("<", {274: 6, 306: (ASCII, 99, b"\x10\0\0\0")})
    warnings.simplefilter("error")
    assert opening.open_rgb(jpeg_with(0xE1, b"Exif\0\0" + cut_short)).size == (8, 16)


def test_only_a_later_rank_of_a_running_job_is_silent(monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1")
    note("alone")
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for rank in range(2):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        note(f"rank {rank}")
    assert capsys.readouterr().err == "alone\nrank 0\n"


def test_only_the_command_tunes_the_heap_and_only_glibc_s(cli, data, tmp_path, monkeypatch):
    libc, load = Mock(), ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *rest, **more: load(name, *rest, **more) if name else libc
    )
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    settings = "optim.epochs=1", "eval.scores=[msp]"
    fastood.fit(toy_recipe(data, f"output={tmp_path}/library", *settings))
    assert not libc.mallopt.called
    assert cli("train", data / "recipe.yaml", f"output={tmp_path}/command", *settings).status == 0
    assert libc.mallopt.called or torch.cuda.is_available()

    libc.reset_mock()
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    with linux.own_process(), linux.keeping_freed_memory():
        assert not libc.mallopt.called


def test_free_memory_is_held_to_the_least_limit_above_the_process(tmp_path, monkeypatch):
    monkeypatch.setattr(linux, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(linux, "CGROUPS", tmp_path)
    assert free_memory(CPU) > 1 << 20  # As on a system without them.
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step").mkdir(parents=True)
    for folder, limit in (("", "9000"), ("job", "4000"), ("job/step", "max")):
        (tmp_path / folder / "memory.max").write_text(f"{limit}\n")
    assert free_memory(CPU) == 4000


@pytest.mark.skipif(sys.platform != "linux", reason="its oracle is /proc")
def test_the_processor_s_metadata_are_the_kernel_s():
    words = set(Path("/proc/cpuinfo").read_text().split())
    assert has_fast_bfloat16() == bool(words & {"avx512_bf16", "amx_bf16", "bf16"})
    assert environment(CPU, 1)["hardware"]["device"]


def test_one_file_has_all_that_is_linux_s_alone():
    linux_only = re.compile(
        r"/proc/|/sys/|/dev/shm|fcntl|mallopt|sched_[gs]etaffinity|posix_fadvise|fdatasync"
    )
    sources = [file for folder in ("fastood", "converters") for file in (ROOT / folder).rglob("*.py")]
    assert [file.name for file in sources if linux_only.search(file.read_text())] == ["linux.py"]


def test_a_second_writer_is_refused_and_spoils_nothing(tmp_path):
    with atomic_write(tmp_path / "file") as first:
        first.write(b"first")
        with pytest.raises(fastood.InputError, match="Another process"), atomic_write(tmp_path / "file"):
            pass
    assert (tmp_path / "file").read_bytes() == b"first"


@pytest.mark.parametrize("module", ["pathlib", "pathlib._local"])  # Python 3.13's is the second.
@pytest.mark.parametrize("kind", ["PosixPath", "PurePosixPath", "WindowsPath", "PureWindowsPath"])
def test_a_checkpoint_with_a_path_opens_whichever_python_saved_it(tmp_path, module, kind):
    file, own = tmp_path / "last.pt", f"{type(tmp_path).__module__}\nPosixPath\n".encode()
    torch.save({"data": tmp_path, "weight": torch.ones(2)}, tmp_path / "ours.pt")
    with ZipFile(tmp_path / "ours.pt") as ours, ZipFile(file, "w") as theirs:
        assert own in ours.read("ours/data.pkl")
        for name in ours.namelist():
            theirs.writestr(name, ours.read(name).replace(own, f"{module}\n{kind}\n".encode()))
    assert read_state_dicts(file)[""]["weight"].tolist() == [1, 1]


def test_a_checkpoint_of_the_old_format_opens_or_is_named_as_such(tmp_path):
    torch.save({"weight": torch.ones(2)}, file := tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    try:
        torch.load(file, weights_only=True)
    except Exception:  # As in torch 2.16.
        with pytest.raises(fastood.InputError, match=r"format of torch before 1\.6"):
            read_state_dicts(file)
    else:
        assert read_state_dicts(file)[""]["weight"].tolist() == [1, 1]


def test_what_a_program_lets_torch_load_stays_allowed(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "last.pt")
    with torch.serialization.safe_globals([Namespace]):
        before = set(torch.serialization.get_safe_globals())
        read_state_dicts(tmp_path / "last.pt")
        assert set(torch.serialization.get_safe_globals()) == before


def test_a_run_s_record_does_without_a_package_that_is_not_installed(monkeypatch):
    monkeypatch.setattr("fastood.system.environment.PACKAGES", ("no-such-package", "torch"))
    assert list(environment(torch.device("cpu"), 1)["versions"]) == ["fastood", "python", "torch"]
