"""Hosts as they are: narrow locales, few open files, schedulers' signals, installs that cannot be written to."""

import glob
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import AUGPIPE, ROOT, class_folders, cli, fingerprint, tar_bytes, wait_for, write_tree
from storage.mock_s3 import running

import augpipe

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SMALL = {"copies": 1, "size": 16}


def python(code, *args, **settings):
    done = subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_c_locale_changes_no_byte(tmp_path):
    source = class_folders(tmp_path / "größe", 6, ["猫", "étoile", "zebra"])
    augpipe.materialize(source, tmp_path / "expected", **SMALL)
    settings = {"env": os.environ | ASCII, "cwd": tmp_path}
    assert "ausgäbe" in cli("materialize", "größe", "ausgäbe", "--copies=1", "--size=16", **settings).stdout
    assert "猫" in cli("inspect", "ausgäbe", **settings).stdout
    python(f"import augpipe; augpipe.materialize({str(source / '*')!a}, {'sortié'!a}, **{SMALL})", **settings)
    assert fingerprint(tmp_path / "ausgäbe") == fingerprint(tmp_path / "sortié") == fingerprint(tmp_path / "expected")
    assert (
        r"\u732b"
        in cli(
            "inspect", tmp_path / "expected", env=os.environ | {"PYTHONIOENCODING": "latin1"}, encoding="latin1"
        ).stdout
    )


@pytest.mark.parametrize("remote", [False, True])
def test_the_most_copies_fit_a_low_limit_of_open_files(tmp_path, remote):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    with running() as s3:
        account = {"ENDPOINT_URL": s3.url, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}
        env = (
            os.environ
            | {f"AWS_{name}": value for name, value in account.items()}
            | {"AWS_EC2_METADATA_DISABLED": "true"}
        )
        source, out = class_folders(tmp_path / "in", 2), "s3://b/out" if remote else tmp_path / "out"
        done = cli("materialize", source, out, "--copies=256", "--size=8", "--shards=2", preexec_fn=limit, env=env)
    assert "512 samples in 512 shards" in done.stdout


TRAINING = """if True:
    import augpipe, sys
    for _ in augpipe.stream(sys.argv[1], policy="randaugment", size=16):
        open("started", "w").close()
        sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("command", "sign_of_work"),
    [([sys.executable, "-c", TRAINING], "started"), ([*AUGPIPE, "bench"], "**/.augpipe-bench-*/.augpipe")],
    ids=["stream", "bench"],
)
def test_sigterm_leaves_nothing_in_tmpdir(photos, tmp_path, command, sign_of_work):
    packed = tar_bytes({str(path.relative_to(photos)): path.read_bytes() for path in photos.rglob("*.jpg")}, "w:gz")
    write_tree(tmp_path, {"photos.tar.gz": packed})
    (temporary := tmp_path / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([*command, "photos.tar.gz"], env=env, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        wait_for(lambda: process.poll() is not None or glob.glob(sign_of_work, root_dir=tmp_path, recursive=True))
        assert process.poll() is None
        process.terminate()
    assert process.returncode and not os.listdir(temporary) and not list(tmp_path.glob(".augpipe-*"))


def test_no_failure_shows_a_credential():
    code = """if True:
        import click
        from augpipe.cli import main
        main.add_command(click.Command("crash", callback=lambda: int("https://me:" + "hunter@h/a?sig=" + "hunter")))
        main()
    """
    for arguments in ["crash"], ["inspect", "here", "https://me:hunter@h/a?sig=hunter"]:
        done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
        assert done.returncode and "https://h/a" in done.stderr and "hunter" not in done.stderr


# Prints the CRC-32 of some bytes, and whether its kernel came from the cache.
KERNEL = """if True:
    import os, sys
    import numpy as np
    from augpipe.kernels.checksums import crc32
    if len(sys.argv) > 1 and not os.getuid():
        import numba
        numba.njit(lambda: 0)()  # loads the compiler first, since Python's own files may be for root alone
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
    print(crc32(np.frombuffer(b"123456789", np.uint8), 0, 9), bool(crc32.stats.cache_hits))
"""
COMPILED, CACHED = f"{0xCBF43926} False\n", f"{0xCBF43926} True\n"


def test_a_read_only_install_with_no_home_works_and_still_caches():
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are closed to other users
        root = Path(name)
        shutil.copytree(ROOT / "augpipe", root / "install/augpipe", ignore=shutil.ignore_patterns("__pycache__"))
        (root / "tmp").mkdir()
        subprocess.run(["chmod", "-R", "a=rX", root], check=True)
        env = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
        env |= {"HOME": str(root / "install"), "TMPDIR": str(root / "tmp"), "PYTHONPATH": str(root / "install")}
        (root / "tmp").chmod(0o1777)
        assert [python(KERNEL, "as nobody", env=env, cwd=root) for _ in range(2)] == [COMPILED, CACHED]
        assert [path.stat().st_uid for path in root.glob("tmp/*/crc32-*")] == [os.getuid() or 65534]


def test_a_damaged_cache_is_compiled_again(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(KERNEL, env=env) == COMPILED
    [kernel] = tmp_path.rglob("crc32-*")
    data = kernel.read_bytes()
    kernel.write_bytes(data[:1000] + bytes(500) + data[1500:])
    assert [python(KERNEL, env=env) for _ in range(2)] == [COMPILED, CACHED]
