"""Where a tar's members lie. Several times faster than `tarfile`, which also reads a cut file as a short one."""

import posixpath
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from augpipe import limits
from augpipe.errors import AugpipeError

BLOCK = 512


class TarMember(NamedTuple):
    """A file or a link in a tar."""

    name: str
    offset: int
    size: int
    link: str = ""  # the member that holds its content


def tar_members(file: IO[bytes], size: int, name: str) -> Iterator[TarMember]:
    """Files and links of a USTAR, GNU or PAX archive, or of several such joined end to end."""
    position, blanks = 0, 0  # blocks of zeros in a row: two end an archive
    extended: dict[bytes, bytes] = {}
    while position + BLOCK <= size:
        file.seek(position)
        header = file.read(BLOCK)
        position += BLOCK
        if not any(header[:8]) and not any(header):
            blanks += 1
            continue
        try:
            if blanks == 1 or (blanks and extended):
                raise ValueError("a header was wiped")
            length = _checked_size(header)
            kind = header[156:157]
            if kind in b"LKx":
                extended |= _extended(kind, file.read(min(length + -length % BLOCK, limits.TEXT_BYTES)))
            elif kind != b"g":
                length = int(extended.get(b"size", length)) if kind not in b"123456" else 0
                if length < 0:
                    raise ValueError(length)
        except ValueError:
            if blanks > 1 and not extended and not _ends_in_zeros(file, size):
                return  # a signature or some such after a whole archive
            raise AugpipeError(f"{name} is damaged or not a tar: no valid header at byte {position - BLOCK}.") from None
        blanks = 0
        if position + length > size:
            break
        if kind not in b"LKxg":
            if member := _member(header, kind, extended, position, length, name):
                yield member
            extended = {}
        position += -(-length // BLOCK) * BLOCK
    if not blanks or extended:
        raise AugpipeError(f"{name} is truncated: it stops at byte {size} without a tar's end marker.")


def _ends_in_zeros(file: IO[bytes], size: int) -> bool:
    """Then the true end is further on, and the zeros so far are a wiped stretch."""
    file.seek(size - BLOCK)
    return not any(file.read(BLOCK))


def _checked_size(header: bytes) -> int:
    # Adler-32's low half is one more than the sum of the bytes, for up to 256 of them.
    total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    if total - sum(header[148:156]) + 8 * ord(" ") != int(header[148:156].strip(b"\0 "), 8):
        raise ValueError("checksum")
    field = header[124:136]
    size = int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)
    if size < 0:
        raise ValueError(size)
    return size


def _extended(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    if kind != b"x":
        if not data[:1].strip(b"\0") or b"\0" in data.rstrip(b"\0"):
            raise ValueError("name")
        return {b"path" if kind == b"L" else b"linkpath": data.rstrip(b"\0")}
    fields, start = {}, 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        key, equals, value = data[space + 1 : end - 1].partition(b"=")
        if end <= space or not equals or data[end - 1 : end] != b"\n":
            raise ValueError("record")
        fields[key] = value
        start = end
    if (data and not fields) or any(data[start:]):
        raise ValueError("records")
    return fields


def _member(
    header: bytes, kind: bytes, extended: dict[bytes, bytes], offset: int, size: int, archive: str
) -> TarMember | None:
    path = extended.get(b"path") or header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0" and b"path" not in extended:
        path = header[345:500].partition(b"\0")[0] + b"/" + path
    name = clean_name(path.decode(errors="surrogateescape"))
    if kind == b"S" or (extended and any(key.startswith(b"GNU.sparse") for key in extended)):
        raise AugpipeError(f"{archive}: {name} is stored sparse. Pack the archive again without --sparse.")
    if kind in b"12":
        link = (extended.get(b"linkpath") or header[157:257].partition(b"\0")[0]).decode(errors="surrogateescape")
        link = posixpath.join(posixpath.dirname(name), link) if kind == b"2" else link
        return TarMember(name, offset, 0, clean_name(posixpath.normpath(link)))
    return TarMember(name, offset, size) if kind in b"07\0" and not path.endswith(b"/") else None


def clean_name(name: str) -> str:
    """Names in archives are only ever labels, never paths on disk; this keeps `./` from looking hidden."""
    if not name.startswith((".", "/")) and "/." not in name:
        return name
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))
