"""Reads a tar file to its very end, since `tarfile` alone takes any damage for the end of the archive."""

import lzma
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from tarfile import BLOCKSIZE, RECORDSIZE
from typing import NamedTuple, cast

from fastood.system.errors import InputError, first_line

END_MARKER = 2 * BLOCKSIZE
# The webdataset library gives each file a pax header with only its time. Skipping it saves most of the work.
TIME_HEADER = re.compile(rb"\./\./@PaxHeader\0.{497}\d\d mtime=[\d.]+\n\0", re.DOTALL)


class Member(NamedTuple):
    name: str
    offset: int  # Of its content, in the stream that `opened` gives.
    size: int
    content: bytes | None


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """Give the archive's bytes, unpacked if they are compressed."""
    with path.open("rb") as file:
        try:
            with tarfile.open(fileobj=file) as archive:
                stream = cast(BufferedReader, archive.fileobj)
                stream.seek(0)
                yield stream
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(
                f"{path} is cut short, damaged or no tar file: {first_line(error).removesuffix(':.')} "
                "Download it again, or pack it anew."
            ) from None


def read_members(path: Path, is_wanted: Callable[[str, int], bool]) -> list[Member]:
    """List the files of an archive, or of several that were joined with `cat`.

    A file gets its content if `is_wanted` says so of its name and size.
    """
    members: list[Member] = []
    paddings = []
    with opened(path) as stream:
        while stream.peek(1):
            start = stream.tell()
            archive = tarfile.TarFile(fileobj=stream)
            members += _files(path, archive, stream, is_wanted)
            end = archive.offset
            if end == start > 0:
                raise tarfile.ReadError("a header is damaged")
            if stream.tell() < end + BLOCKSIZE:
                raise EOFError("it has no end marker")
            _skip_zeros(stream)
            paddings.append((stream.tell() - end, stream.tell() - start))
        _check_paddings(paddings)
    return members


def _files(
    path: Path, archive: tarfile.TarFile, stream: BufferedReader, is_wanted: Callable[[str, int], bool]
) -> list[Member]:
    members = []
    links = {}
    while info := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # They would fill the memory of a large shard.
        if info.issparse():
            raise InputError(f"{path} holds {info.name} as a sparse file. Pack it anew without --sparse.")
        if info.isreg():
            content = None
            if is_wanted(info.name, info.size):
                stream.seek(info.offset_data)
                content = stream.read(info.size)
            members.append(Member(info.name, info.offset_data, info.size, content))
        elif info.islnk() or info.issym():
            folder = posixpath.dirname(info.name) if info.issym() else ""
            links[len(members)] = posixpath.normpath(posixpath.join(folder, info.linkname))
            members.append(Member(info.name, 0, 0, None))
        stream.seek(archive.offset)
        if TIME_HEADER.match(stream.peek(2 * BLOCKSIZE)):
            archive.offset = stream.seek(archive.offset + 2 * BLOCKSIZE)
    # tar stores a file that has two names once. A link to a file outside the archive stays without content.
    targets = {posixpath.normpath(member.name): member for member in members} if links else {}
    for at, target in links.items():
        members[at] = targets.get(target, members[at])._replace(name=members[at].name)
    return members


def _skip_zeros(stream: BufferedReader) -> None:
    while stream.peek(1).startswith(b"\0"):
        if any(stream.read(BLOCKSIZE)):
            raise tarfile.ReadError("a header is damaged")


def _check_paddings(paddings: list[tuple[int, int]]) -> None:
    """Check the zeros after each archive, given with its length. A download that stopped leaves more.

    Programs write the end marker alone, or pad the archive to whole records. Between two archives, any
    other number of zeros has replaced some files.
    """
    for zeros, length in paddings:
        is_usual = zeros == END_MARKER or (zeros > END_MARKER and length % RECORDSIZE == 0)
        if zeros >= END_MARKER + RECORDSIZE or (len(paddings) > 1 and not is_usual):
            raise tarfile.ReadError("zeros or other bytes stand where files should be")
