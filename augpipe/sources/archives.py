"""The members of tar and zip files. What is compressed is unpacked once, into the spool."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.catalog import Catalog
from augpipe.sources.index import SPOOL
from augpipe.sources.members import CONTAINERS, NOTHING, Kind, Span, kind_of
from augpipe.sources.tar import clean_name, tar_members

_CHUNK = 1 << 20
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh91AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def from_tar(catalog: Catalog, file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    start = file.read(10)
    start = b"BZh9" + start[4:] if start.startswith(b"BZh") else start  # the digit is bzip2's level
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        raise AugpipeError(f"{name} is compressed with zstd, which is not read. Unpack it with `zstd -d`.")
    for magic, decompressor in _DECOMPRESSORS.items():
        if start.startswith(magic):
            file.seek(0)
            unpacked = _unpack(catalog, decompressor(file), name, file.tell, catalog.spooled)
            with catalog.open(unpacked) as plain:
                yield from _plain_tar(plain, unpacked, name)
            return
    yield from _plain_tar(file, span, name)


def _plain_tar(file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    base, links = max(span.offset, 0), []
    for member in tar_members(file, span.size, name):
        if member.link:
            links.append(member)
        else:
            yield member.name, Span(span.file, base + member.offset, member.size)
    if links:
        wanted = {member.link for member in links}
        targets = {member.name: member for member in tar_members(file, span.size, name) if member.name in wanted}
        for member in links:
            target = targets.get(member.link)
            yield member.name, Span(span.file, base + target.offset, target.size) if target else NOTHING


def from_zip(catalog: Catalog, file: IO[bytes], span: Span, name: str) -> Iterator[tuple[str, Span]]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise AugpipeError(f"{name} is truncated or not a zip file: {error}.") from None
    since = catalog.spooled
    for info in sorted(archive.infolist(), key=lambda info: info.filename):
        member = clean_name(_zip_name(info).replace("\\", "/"))
        kind = kind_of(member)
        if info.is_dir() or info.filename.endswith("\\"):
            continue
        if kind == Kind.JUNK or (info.file_size > limits.MEMBER_BYTES and kind not in CONTAINERS):
            yield member, Span(SPOOL, 0, info.file_size)  # never read
            continue
        try:
            with archive.open(info) as packed:
                yield member, _unpack(catalog, packed, f"{name}/{member}", lambda: span.size, since)
        except (RuntimeError, NotImplementedError) as error:  # a password, or an unknown method
            raise AugpipeError(f"{name}/{member} cannot be unpacked: {error}.") from None
        except (_DamagedError, zipfile.BadZipFile):
            if kind in CONTAINERS:
                raise AugpipeError(f"{name}/{member} is damaged.") from None
            yield member, NOTHING


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Unix and macOS zip programs store UTF-8 without saying so."""
    if info.create_system == 3 and not info.flag_bits & 0x800:
        return info.orig_filename.encode("cp437").decode(errors="surrogateescape")
    return info.filename


class _DamagedError(AugpipeError):
    pass


def _unpack(catalog: Catalog, packed: IO[bytes], name: str, consumed: Callable[[], int], since: int) -> Span:
    start = catalog.spooled
    while True:
        try:
            chunk = packed.read(_CHUNK)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise _DamagedError(f"{name} is truncated or damaged: {error}") from None
        if not chunk:
            return Span(SPOOL, start, catalog.spooled - start)
        catalog.spool(chunk)
        catalog.check_growth(name, consumed(), since)
