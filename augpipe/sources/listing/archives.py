"""The members of tar and zip files. What is compressed is unpacked once, into the spool."""

import bz2
import copy
import gzip
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.index import SPOOL
from augpipe.sources.listing.members import CONTAINERS, NOTHING, Kind, Span, kind_of
from augpipe.sources.listing.unpacking import Unpacker
from augpipe.sources.tar import BLOCK, clean_name, tar_members

_CHUNK = 1 << 20
_GLANCE_BYTES = 8 << 20
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh91AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def from_tar(unpacker: Unpacker, file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    if packed := _decompressed(file, name):
        unpacked = _unpack(unpacker, packed, name)
        with unpacker.open(unpacked) as plain:
            yield from _plain_tar(unpacker, plain, unpacked, name)
    else:
        yield from _plain_tar(unpacker, file, span, name)


def _decompressed(file: IO[bytes], name: str) -> Any:
    """None if the file is not compressed."""
    start = file.read(10)
    file.seek(0)
    start = b"BZh9" + start[4:] if start.startswith(b"BZh") else start  # the digit is bzip2's level
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        raise AugpipeError(f"{name} is compressed with zstd, which is not read. Unpack it with `zstd -d`.")
    return next((opened(file) for magic, opened in _DECOMPRESSORS.items() if start.startswith(magic)), None)


def _plain_tar(unpacker: Unpacker, file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    base, links = max(span.offset, 0), []
    for member in tar_members(file, span.size, name):
        if member.link:
            unpacker.allowance.spend(name, entries=1)
            links.append(member)
        else:
            yield member.name, Span(span.file, base + member.offset, member.size)
    if links:
        wanted = {member.link for member in links}
        targets = {member.name: member for member in tar_members(file, span.size, name) if member.name in wanted}
        for member in links:
            target = targets.get(member.link)
            unpacker.allowance.spend(name, target.size if target else 0)  # it is read as often as a copy would be
            yield member.name, Span(span.file, base + target.offset, target.size) if target else NOTHING


def from_zip(unpacker: Unpacker, file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    try:
        archive = zipfile.ZipFile(file)
    except (*_DAMAGE, NotImplementedError, UnicodeDecodeError) as error:
        raise AugpipeError(f"{name} is truncated or not a zip file: {error}.") from None
    for info in sorted(archive.infolist(), key=lambda info: info.filename):
        member = _zip_name(info)
        kind = kind_of(member)
        if info.filename.endswith(("/", "\\")):
            continue
        if kind in (Kind.JUNK, Kind.XML, Kind.UNREAD) or (
            info.file_size > limits.MEMBER_BYTES and kind not in CONTAINERS
        ):
            yield member, Span(SPOOL, 0, info.file_size)  # never read
            continue
        unpacker.allowance.require(name, info.file_size)
        try:
            yield member, _unzip(unpacker, archive, info, f"{name}/{member}")
        except (RuntimeError, NotImplementedError) as error:  # a password, or an unknown method
            raise AugpipeError(f"{name}/{member} cannot be unpacked: {error}.") from None
        except (_DamagedError, zipfile.BadZipFile):
            if kind in (*CONTAINERS, Kind.TABLE, Kind.TEXT):  # labels or splits would be lost with it
                raise AugpipeError(f"{name}/{member} is damaged.") from None
            yield member, NOTHING


def _unzip(unpacker: Unpacker, archive: zipfile.ZipFile, info: zipfile.ZipInfo, name: str) -> Span:
    """zipfile bounds how much a read may inflate to for deflate alone, so the other methods need more care."""
    if info.compress_type != zipfile.ZIP_BZIP2:
        with archive.open(info) as packed:
            return _unpack(unpacker, packed, name, 4096 if info.compress_type == zipfile.ZIP_LZMA else _CHUNK)
    raw: Any = copy.copy(info)
    raw.compress_type, raw.file_size, raw.CRC = zipfile.ZIP_STORED, info.compress_size, None  # bzip2 has its own CRC
    with archive.open(raw) as packed:
        return _unpack(unpacker, bz2.open(packed), name)


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & 0x800:  # not marked as UTF-8
        raw = info.orig_filename.encode("cp437")
        if unicode := _unicode_path(info.extra, raw) or (raw if info.create_system == 3 else b""):
            name = unicode.decode(errors="surrogateescape")  # Unix and macOS store UTF-8 without saying so
    return clean_name(name.replace("\\", "/"))


def _unicode_path(extra: bytes, raw_name: bytes) -> bytes:
    """Info-ZIP's field, which zipfile reads only from Python 3.12."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == 0x7075 and extra[4:9] == struct.pack("<BL", 1, zlib.crc32(raw_name)):
            return extra[9 : 4 + size]
        extra = extra[4 + size :]
    return b""


class _DamagedError(AugpipeError):
    """Compressed data that does not unpack."""


def _unpack(unpacker: Unpacker, packed: Any, name: str, chunk_size: int = _CHUNK) -> Span:
    start = unpacker.spooled
    while True:
        try:
            chunk = packed.read(chunk_size)
        except _DAMAGE as error:
            raise _DamagedError(f"{name} is truncated or damaged: {error}") from None
        if not chunk:
            return Span(SPOOL, start, unpacker.spooled - start)
        unpacker.allowance.spend(name, len(chunk))
        unpacker.spool(chunk)


def first_images(unpacker: Unpacker, name: str, span: Span) -> list[str]:
    """The file names of an archive's first images, without unpacking it. A damaged one may show none."""
    found: list[str] = []
    with suppress(*_DAMAGE, AugpipeError, ValueError), unpacker.open(span) as file:
        if kind_of(name) == Kind.ZIP:
            names = [_zip_name(info) for info in zipfile.ZipFile(file).infolist()]
        else:
            names = _first_names(_decompressed(file, name) or file)
        found = [name.rpartition("/")[2] for name in names if kind_of(name) == Kind.IMAGE]
    return found


def _first_names(file: IO[bytes]) -> list[str]:
    """Headers are looked for in every block, which also finds those of a tar inside the tar."""
    start = file.read(_GLANCE_BYTES)
    headers = (at for at in range(0, len(start), BLOCK) if start[at + 257 : at + 262] == b"ustar")
    return [clean_name(start[at : at + 100].partition(b"\0")[0].decode(errors="surrogateescape")) for at in headers]
