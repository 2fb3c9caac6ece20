"""Runs docs/guide.md from its second step on, with half the copies and a fifth of the epochs."""

import re
import shlex
import zlib
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT, cli, encoded, fingerprint, picture, read_samples, write_tree

from augpipe import Policy, verify
from augpipe.policy import Step

GUIDE = (ROOT / "docs/guide.md").read_text().replace("epochs=40", "epochs=8")
GUIDE = re.sub(r"--copies (\d+)", lambda match: f"--copies {int(match[1]) // 2}", GUIDE)
TINTS = {"daisy": (150, 150, 0), "rose": (150, 0, 0), "tulip": (0, 0, 150), "fern": (0, 150, 0)}


def photos(root, first, **counts):
    names = [name for name, count in counts.items() for _ in range(count)]
    pixels = [picture(first + n, 60 + n % 7, 80) // 3 + np.uint8(TINTS[name]) for n, name in enumerate(names)]
    write_tree(root, {f"{name}/{first + n}.jpg": encoded(pixels[n]) for n, name in enumerate(names)})


def test_the_guide_leads_from_an_imbalanced_folder_to_a_fine_tuned_model(tmp_path, monkeypatch):
    torch, timm, _ = map(pytest.importorskip, ["torch", "timm", "lightning"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    photos(tmp_path / "photos", 0, daisy=40, rose=10, tulip=5)
    photos(tmp_path / "more-photos", 100, fern=20, tulip=10)
    Policy(((Step("Rotate", 0.7, 20),),)).save("policy.json")  # in place of the search, which has tests of its own

    commands = re.findall(r"^augpipe ((?:materialize|inspect) .*)$", GUIDE, re.M)
    rehearse, write, inspect, add_copies, add_images = map(shlex.split, commands)
    cli(*rehearse)
    assert not (tmp_path / "shards").exists()
    cli(*write), cli(*inspect)
    before = {name: digest for name, digest in fingerprint("shards").items() if name.endswith(".tar")}
    cli(*add_copies), cli(*add_images)
    assert before.items() < fingerprint("shards").items() and verify("shards") and verify("more-shards")

    # A small network that needs no download, and that notes what it is shown.
    shown = {True: [], False: []}

    def create_model(name, pretrained, num_classes):
        network = torch.nn.Sequential(
            torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, num_classes)
        )
        torch.nn.init.zeros_(network[2].weight), torch.nn.init.zeros_(network[2].bias)
        network.register_forward_pre_hook(lambda module, given: shown[module.training].extend(checksums(given[0])))
        return network

    def checksums(images):
        mean, std = (script["options"][name] for name in ("mean", "std"))
        levels = np.rint((images.numpy().transpose(0, 2, 3, 1) * std + mean) * 255).astype(np.uint8)
        return [zlib.crc32(image.tobytes()) for image in levels]

    monkeypatch.setattr(timm, "create_model", create_model)
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.S)[1], script := {})
    assert script["training"].classes == ["daisy", "rose", "tulip", "fern"]
    assert script["trainer"].callback_metrics["accuracy"] == 1

    samples = read_samples("shards") + read_samples("more-shards")
    stored = {zlib.crc32(sample["pixels"].tobytes()): sample for sample in samples}
    flipped = {zlib.crc32(sample["pixels"][:, ::-1].tobytes()): sample for sample in samples}
    held_out = {stored[checksum]["source"] for checksum in shown[False]}  # none is flipped
    assert Counter(name.split("/")[0] for name in held_out) == {"daisy": 8, "rose": 2, "tulip": 1 + 2, "fern": 4}
    assert 0.4 < np.mean([checksum in flipped for checksum in shown[True]]) < 0.6
    for epoch, seen in enumerate(np.reshape(shown[True], (8, -1)).tolist()):
        given = [stored.get(checksum) or flipped[checksum] for checksum in seen]
        assert {sample["copy"] for sample in given} == {epoch} and len({id(sample) for sample in given}) == len(given)
        classes = Counter(sample["source"].split("/")[0] for sample in given)
        assert classes == {"daisy": 32, "rose": 32, "tulip": 32 + 16, "fern": 16}
        assert len(sources := {sample["source"] for sample in given}) == 85 - 17 and not sources & held_out
