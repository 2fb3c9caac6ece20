import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import class_folders, cli, read_samples, write_tree
from PIL import Image

import augpipe

HOSTILE = "<img src=x onerror=document.title='ran'> **b** \x1b[31m"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    source = write_tree(class_folders(root / "<b>in", 90, [HOSTILE, "cat"]), {"cat/<script>.jpg": "x"})
    augpipe.materialize(source, root / "out", copies=8, pairing=0.25, size=24, policy="autoaugment-svhn")
    return root / "out"


def test_inspect_counts_what_is_there(out):
    summary, samples = json.loads(cli("inspect", out, "--json").stdout), read_samples(out)
    assert {name: split["samples"] for name, split in summary["splits"].items()} == {"train": 540, "train_paired": 180}
    assert [item["images"]["train"] for item in summary["classes"]] == [45, 45]
    assert summary["rejects"][0]["source"] == "cat/<script>.jpg"
    assert summary["ops"]["Invert"]["seen"] == pytest.approx(np.mean(["Invert" in s["ops"] for s in samples]), abs=0.06)


def test_names_stay_text_in_a_terminal_and_in_the_card(out):
    assert "\\x1b[31m" in (shown := cli("inspect", out).stdout) and "\x1b" not in shown
    assert "# \\<b\\>in" in (out / "README.md").read_text()


def test_names_stay_text_in_a_browser(out, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    augpipe.inspect(out, page := tmp_path / "page.html")
    # The page's own policy would block the checking script, and hide a failure to escape.
    check = """<script>onload = () => document.body.dataset.seen = [
        [...document.images].filter(image => image.naturalWidth).length, document.images.length,
        document.body.innerText.includes("<img src=x"), document.title != "ran"]</script>"""
    page.write_text(page.read_text().replace("Content-Security-Policy", "off") + check)
    disabled = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["--headless", "--dump-dom", "--no-first-run", *(f"--disable-{feature}" for feature in disabled)]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert 'data-seen="28,28,true,true"' in dom


def test_the_preview_shows_the_pixels_that_the_job_writes(photos, tmp_path):
    options = {"size": 144, "copies": 3, "pairing": 0.34, "format": "png"}
    augpipe.materialize(photos, tmp_path / "out", **options)
    sheet = np.asarray(Image.open(augpipe.preview(photos, tmp_path / "sheet.png", rows=2, **options)))
    first = {
        sample["copy"]: sample["pixels"] for sample in read_samples(tmp_path / "out") if sample["key"].endswith("_0")
    }
    for copy in range(3):
        assert np.array_equal(sheet[10:154, 174 + 154 * copy :][:, :144], first[copy])


def test_one_op_is_shown_across_its_range(photos, tmp_path):
    cli("preview", photos, "--out", tmp_path / "op.png", "--op", "brightness", "--columns", 4, "--rows", 1)
    sheet = np.asarray(Image.open(tmp_path / "op.png"))
    levels = [sheet[10:154, 174 + 154 * column :][:, :144].mean() for column in range(4)]
    assert levels == sorted(set(levels)) and levels[0] < 3


def test_a_picture_or_page_never_replaces_someone_elses_file(photos, out, tmp_path):
    mine = write_tree(tmp_path, {"a.png": "mine"}) / "a.png"
    for write in (lambda: augpipe.preview(photos, mine)), (lambda: augpipe.inspect(out, mine)):
        with pytest.raises(augpipe.UsageError, match="did not write it"):
            write()
    assert mine.read_text() == "mine"
