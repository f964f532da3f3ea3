"""JSON members of a ZIP file, under Zstandard too, which `zipfile` reads only from Python 3.14."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from injectscope.core.errors import InputError, describe
from injectscope.core.files import parse_json
from injectscope.core.limits import MAX_DOCUMENT_BYTES, MIB

MAX_EXPANSION = 500
"""Times the archive's own size, once its members come to more than 64 MiB."""

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, zstandard.ZstdError, struct.error),
    *(OSError, EOFError, RuntimeError, ValueError),
)


class Archive:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file, self._zip = path, file, zipfile.ZipFile(file)
        self.members = {member.filename: member for member in self._zip.infolist()}
        sizes = [member.file_size for member in self.members.values()]
        if max(sizes, default=0) > MAX_DOCUMENT_BYTES:
            limit = f"{MAX_DOCUMENT_BYTES // MIB} MiB"
            raise InputError(f"holds a member larger than the limit of {limit}.", path)
        if sum(sizes) > max(64 * MIB, MAX_EXPANSION * path.stat().st_size):
            raise InputError(f"expands past the limit of {MAX_EXPANSION} times its size.", path)

    def read_json(self, name: str) -> Any:
        """Never reads more than the size that the member declares."""
        member, place = self.members[name], f"{self._path} ({name})"
        try:
            if member.compress_type == _ZSTANDARD:
                data = self._read_zstandard(member)
            elif member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with self._zip.open(member) as stream:
                    data = stream.read(member.file_size)
            else:
                raise ValueError(f"compression method {member.compress_type} is not Inspect's")
            return parse_json(data.decode("utf-8-sig"), place)
        except _DAMAGE as error:
            raise InputError(f"cannot be unpacked: {describe(error)}", place) from None

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        self._file.seek(member.header_offset)
        self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), 1)
        packed = self._file.read(min(member.compress_size, MAX_DOCUMENT_BYTES))
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as stream:
            data = stream.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise ValueError("its checksum is wrong")
        return data


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with path.open("rb") as file:
        try:
            archive = Archive(path, file)
        except _DAMAGE:
            raise InputError("is a damaged or cut-off ZIP archive.", path) from None
        yield archive
