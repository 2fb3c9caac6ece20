"""Sources that are damaged, changed, or made to grow without bound."""

import bz2
import io
import os
import random
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile
import zlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from helpers import tar_bytes, write_tree
from sources.reading import images, npz, opened, pixels, summary, written, zipped

from augpipe import AugpipeError, limits
from augpipe.sources import ReadOptions, find_source, open_dataset
from augpipe.sources.deciding import matching
from augpipe.sources.tar import BLOCK, clean_name, tar_members
from augpipe.storage import Scratch
from augpipe.storage.folder import Folder

MEGABYTE = 1 << 20


def linked(name, data, links):
    with tarfile.open(fileobj=(out := io.BytesIO(tar_bytes({name: data}))), mode="a") as archive:
        for n in range(links):
            link = tarfile.TarInfo(f"{n}{name}")
            link.type, link.linkname = tarfile.LNKTYPE, name
            archive.addfile(link)
    return out.getvalue()


def compressed_npz(**arrays):
    np.savez_compressed(data := io.BytesIO(), **arrays)
    return data.getvalue()


def one_value_in_every_row():
    column = pyarrow.DictionaryArray.from_arrays([0] * 64, [bytes(MEGABYTE // 4)])
    pyarrow.parquet.write_table(
        pyarrow.table({"image": column}), data := io.BytesIO(), compression="zstd", store_schema=False
    )
    return data.getvalue()


def understated(method):
    """A zip whose directory gives a member's size as 10 bytes."""
    data = bytearray(zipped({"a.tar": bytes(4 * MEGABYTE)}, method))
    struct.pack_into("<L", data, data.rindex(b"PK\1\2") + 24, 10)
    return bytes(data)


GROWING = {
    "fortran.npz": lambda: compressed_npz(images=np.zeros((80, 256, 256), np.uint8, order="F")),
    "classes.npz": lambda: compressed_npz(images=pixels(1), labels=[0], classes=np.zeros(limits.CLASSES + 1, np.uint8)),
    "bzip2.zip": lambda: zipped({"a.tar": bytes(4 * MEGABYTE)}, zipfile.ZIP_BZIP2),
    "understated.zip": lambda: understated(zipfile.ZIP_BZIP2),
    "table.zip": lambda: zipped({"0.jpg": "x", "labels.csv": "file,label\n" + "0.jpg,a\n" * 20_000}),
    "each within the limit.zip": lambda: zipped(
        {f"{n}.tbz2": bz2.compress(tar_bytes({"a.jpg": bytes(MEGABYTE // 2)})) for n in range(8)}
    ),
    "links.tbz2": lambda: bz2.compress(linked("b.tar", linked("a.jpg", "x", 99), 99)),
    "repeated.parquet": one_value_in_every_row,
    "name.tar": lambda: tar_bytes({"a/" * limits.NAME_BYTES + "a.jpg": "x"}),
}


@pytest.mark.parametrize("name", GROWING)
def test_one_allowance_covers_every_way_of_growing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", MEGABYTE)
    monkeypatch.setattr(limits, "UNPACKED_ENTRIES", 10_000)
    with pytest.raises(AugpipeError, match=f"{name}.*limit"):
        summary(written(tmp_path, {name: GROWING[name]()}))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_source_earns_room_by_its_size(tmp_path, monkeypatch, method):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 0)
    monkeypatch.setattr(limits, "UNPACKED_ENTRIES", 0)
    files = {f"{n % 2}/{n}.jpg": random.Random(n).randbytes(9000) for n in range(4)}
    with opened(written(tmp_path, {"a.zip": zipped(files, method)})) as dataset:
        read = [data.tobytes() for data in dataset.train.read(dataset.train.images)[0].each()]
    assert read == [files[name] for name in sorted(files)]


def test_the_join_looks_at_each_name_a_few_times_though_names_repeat(tmp_path, monkeypatch):
    names = [f"clip{n // 2}/{n % 2}.png" for n in range(1200)]
    table = "file,label\n" + "".join(f"{name},{'ab'[n // 2 % 2]}\n" for n, name in enumerate(names))
    write_tree(tmp_path, {"labels.csv": table})
    looks, steps = [], matching._steps_upwards
    monkeypatch.setattr(matching, "_steps_upwards", lambda path: looks.append(path) or steps(path))
    with opened(
        written(tmp_path, {"all.tar": tar_bytes(dict.fromkeys(names, "x"))}), f"--labels {tmp_path}/labels.csv"
    ) as dataset:
        assert dataset.train.labels.tolist() == [n // 2 % 2 for n in range(1200)]
    assert len(looks) < 50 * len(names)  # comparing each row with all of its namesakes takes 600 each


def mutated(data, rng):
    at = rng.randrange(len(data))
    block, length = at - at % BLOCK, BLOCK * rng.choice([1, 1, 2, 8])
    return rng.choice(
        [
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:block] + bytes(len(data[block : block + length])) + data[block + length :],
            data[:block] + rng.randbytes(BLOCK) + data[block + BLOCK :],
            data[:at],
            data[:block],
            data[:at] + data[at + rng.randrange(1, 700) :],
        ]
    )


def by_tarfile(data):
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", ignore_zeros=True) as archive:
        return [(clean_name(member.name), member.offset_data, member.size) for member in archive]


def check_mutated_tars(seed, count):
    """Each is refused, or has the members that tarfile finds. Where no header was touched, it is not refused."""
    rng, refused = random.Random(seed), 0
    for _ in range(count):
        files = {f"{'d' * rng.choice([1, 120])}/{n}.jpg": rng.randbytes(rng.randrange(1, 3000)) for n in range(6)}
        whole = tar_bytes(files, format=rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]))
        members = by_tarfile(whole)
        data = mutated(whole[: members[-1][1] + -(-members[-1][2] // BLOCK) * BLOCK + 2 * BLOCK], rng)
        try:
            found = [member[:3] for member in tar_members(io.BytesIO(data), len(data), "t")]
        except AugpipeError:
            refused += 1
            changed = np.flatnonzero(np.frombuffer(data, np.uint8) != np.frombuffer(whole, np.uint8)[: len(data)])
            assert (
                not (len(changed) and any(at <= changed[0] and changed[-1] < at + size for _, at, size in members))
                or len(data) < members[-1][1] + members[-1][2] + 2 * BLOCK
            )
            continue
        assert found == by_tarfile(data)
        for _, at, size in (member for member in members if member[1:] not in [each[1:] for each in found]):
            # A member that was wiped whole reads as the padding between two joined tars.
            assert not any(data[at - BLOCK : at + size]) or len(data) < len(whole)
    return refused


def test_mutated_tars_are_read_as_tarfile_reads_them_or_refused():
    assert 100 < check_mutated_tars(0, 400) < 350


def test_a_wiped_header_is_not_taken_for_the_end(tmp_path):
    data = tar_bytes({f"{n}.jpg": b"x" * 2000 for n in range(3)}, format=tarfile.USTAR_FORMAT)
    for blocks in 1, 2:
        with pytest.raises(AugpipeError, match="damaged"):
            summary(written(tmp_path, {"a.tar": data[:2560] + bytes(blocks * BLOCK) + data[2560 + blocks * BLOCK :]}))
    assert summary(written(tmp_path, {"a.tar": data + b"signature" * 100})) == "train: - - -"


@pytest.mark.parametrize("packed", [False, True])
def test_reading_a_file_that_was_replaced_fails(tmp_path, packed):
    name, before, after = ("a.tar", *(tar_bytes({"0.jpg": text}) for text in "xy")) if packed else ("0.jpg", "x", "y")
    source = written(tmp_path, {name: before})
    with opened(source) as dataset:
        os.replace(write_tree(tmp_path, {"new": after}) / "new", source / name)
        with pytest.raises(AugpipeError, match=name):
            dataset.train.read(dataset.train.images)


def test_an_archive_replaced_between_listing_and_indexing_fails(tmp_path):
    source = written(tmp_path, {"a.tgz": tar_bytes({"0.jpg": "x"}, "w:gz")})
    store, entries = find_source(source)
    entries = list(entries)
    os.replace(write_tree(tmp_path, {"new": tar_bytes({"1.jpg": "y"}, "w:gz") + bytes(99)}) / "new", source / "a.tgz")
    with Scratch() as cache, pytest.raises(AugpipeError, match=r"a\.tgz.*changed"):
        open_dataset((store, entries), cache, ReadOptions())


def test_a_forbidden_file_costs_one_sample(tmp_path, monkeypatch):
    def forbidding(method):
        def call(store, name, *args):
            if name in ("1.cls", "odd"):
                raise PermissionError(13, "Permission denied")
            return method(store, name, *args)

        return call

    for method in "open", "open_unchanged":
        monkeypatch.setattr(Folder, method, forbidding(getattr(Folder, method)))
    assert summary(written(tmp_path, images("{0,1}.jpg", "odd") | {"0.cls": "0", "1.cls": "1"})) == "train: 0 !"


def test_a_zips_unicode_path_names_the_class(tmp_path):
    info = zipfile.ZipInfo("caf_/0.jpg")
    field = struct.pack("<BL", 1, zlib.crc32(b"caf_/0.jpg")) + "café/0.jpg".encode()
    info.create_system, info.extra = 0, struct.pack("<HH", 0x7075, len(field)) + field
    assert summary(written(tmp_path, {"a.zip": zipped({info: "x", "dog/0.jpg": "y"})})) == "train: café dog"


def test_an_array_in_fortran_order_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMBER_BYTES", 100)
    with pytest.raises(AugpipeError, match="Fortran order"):
        summary(written(tmp_path, {"a.npz": npz(images=np.asfortranarray(pixels(8)))}))


def test_a_signed_address_of_labels_is_never_shown(tmp_path):
    write_tree(tmp_path, {"good.csv": "file,label\n0.jpg,a\nx.jpg,b", "bad.csv": "file,label\n0.jpg,0.5"})
    source, said = written(tmp_path, images("0.jpg")), []
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in "good.csv", "bad.csv", "gone.csv":
            try:
                with opened(source, f"--labels http://127.0.0.1:{server.server_port}/{name}?sig=se/cret") as dataset:
                    said.append(repr([dataset.notes, dataset.labels_from]))
            except AugpipeError as error:
                said.append(str(error))
            assert name in said[-1] and "cret" not in said[-1]
        server.shutdown()
    assert "Labels come from" in said[0]


def test_names_outside_ascii_under_the_c_locale(tmp_path):
    write_tree(tmp_path, {"bébé/é.jpg": "x", "bébé/ü.jpg": "y", "bébé/字.csv": "file,label\né.jpg,thé"})
    program = (
        "import sys; from augpipe.options import SourceOptions; from augpipe.sources import *\n"
        "with temporary_dataset(sys.argv[1], ReadOptions.of(SourceOptions(exclude=sys.argv[2]))) as dataset:\n"
        "    index = dataset.train\n"
        "    print(ascii([index.name(0), index.classes, index.read(index.images)[0].text(0), index.rejects]))"
    )
    settings = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path, "ü.jpg"], env=settings, capture_output=True, text=True
    )
    assert done.stdout.strip() == ascii(["bébé/é.jpg", ["thé"], "x", []]), done.stderr
