"""What the benchmarks share: arguments, workloads, results."""

import argparse
import compileall
import json
import os
import platform
import statistics
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import augpipe
from augpipe.cores import cores
from augpipe.gpu import choose_backend

OURS = "augpipe"
LIMIT = "decoding and encoding alone"  # no peer: what the codecs allow


class Row(NamedTuple):
    case: str
    system: str
    value: float
    unit: str = "images/s"


def repeat_photos(data, folder, count):
    """`count` files in 10 classes, linked to the photos in turn. They are read from the page cache."""
    photos, root = [photo.resolve() for photo in sorted(data.glob("photos/*/*"))], folder / f"photos-{count}"
    if not root.exists():
        for label in range(min(count, 10)):
            (root / f"class{label}").mkdir(parents=True)
        for n, photo in zip(range(count), cycle(photos)):
            os.symlink(photo, f"{root}/class{n % 10}/{n}{'.png' if photo.suffix == '.png' else '.jpg'}")
    return root


def seconds(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def side_by_side(case, systems, rounds, unit="images/s"):
    """The median of each system's rounds. They take turns, so that a slow spell hits them all."""
    results = [[measure() for measure in systems.values()] for _ in range(rounds)]
    return [Row(case, system, statistics.median(values), unit) for system, values in zip(systems, zip(*results))]


def main(description, *suites, extra=lambda parser: None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("AUGPIPE_DATA"), help="or AUGPIPE_DATA")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", type=Path, help="where outputs go; /dev/shm for RAM")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    extra(parser)
    args = parser.parse_args()
    if not args.data:
        parser.error("name the folder of datasets")
    compileall.compile_dir(Path(augpipe.__file__).parent, quiet=2)  # as pip does; a checkout may have no bytecode
    backend = choose_backend(args.device)
    args.device, args.scale = backend.name, max(1, cores() // 2) * (4 if backend.name == "gpu" else 1)
    model = next(
        (line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line),
        platform.machine(),
    )
    machine, rows = f"{backend.description}; {cores()} cores of {model}", []
    print(machine)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        args.folder = Path(folder)
        for suite in suites:
            for row in suite(args):
                rows.append(row)
                print(f"{row.case:52} {row.system:28} {row.value:12,.{2 * (row.value < 100)}f} {row.unit}", flush=True)
            if args.json:  # after each suite, so that an interrupted run keeps what it has
                document = {"machine": machine, "rows": [row._asdict() for row in rows]}
                args.json.write_text(json.dumps(document, indent=1) + "\n")
    return args, machine, rows
