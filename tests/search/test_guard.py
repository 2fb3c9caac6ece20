"""Ops that change a class, or do nothing, stay out of a policy."""

import numpy as np
import pytest
from helpers import picture

import augpipe

torch = pytest.importorskip("torch")

QUICK = {"candidates": 40, "probe": 8, "device": "cpu", "mean": (0, 0, 0), "std": (1, 1, 1)}
CHANGES = {
    "negative": lambda x: 1 - x,
    "mirrored": lambda x: x.flip(-1),
    "upside down": lambda x: x.flip(-2),
    "half turn": lambda x: x.flip(-1, -2),
}


def search(tmp_path, classes, ops, twin=None, grey=False):
    """Each class is one picture, and class 1 may be class 0's `twin`. The model sees through all of `CHANGES`."""
    patterns = torch.tensor(np.stack([picture(n, 12, 12) for n in range(classes)])).permute(0, 3, 1, 2) / 255
    patterns = patterns[:, [0, 0, 0]] if grey else patterns
    if twin:
        patterns[1] = CHANGES[twin](patterns[0])
    labels = np.arange(6 * classes) % classes
    noise = np.random.default_rng(0).normal(0, 3, (len(labels), 12, 12, 1))
    images = 255 * patterns[labels].permute(0, 2, 3, 1).numpy() + noise
    np.savez(tmp_path / "a.npz", images=images.clip(0, 255).astype(np.uint8), labels=labels)

    def model(x):
        def distances(x):
            return torch.cdist(x.flatten(1), patterns.flatten(1))

        return -5 * torch.stack([distances(x), *(distances(change(x)) + 1 for change in CHANGES.values())]).amin(0)

    return augpipe.search_policy(tmp_path / "a.npz", tmp_path / "p.json", model=model, ops=ops, **QUICK)


@pytest.mark.parametrize("classes", [24, 120])
@pytest.mark.parametrize("twin", [None, "negative"])
def test_two_classes_among_many_that_are_each_others_negative_bar_invert(tmp_path, classes, twin):
    policy = search(tmp_path, classes, "Invert,Sharpness", twin)
    assert policy.uses("Invert") == (twin is None) and policy.uses("Sharpness")
    assert ("Invert turns &#x27;0&#x27; into &#x27;1&#x27;" in (tmp_path / "p.html").read_text()) == bool(twin)


@pytest.mark.parametrize(
    ("twin", "horizontal", "vertical"),
    [(None, True, True), ("mirrored", False, True), ("upside down", True, False), ("half turn", True, False)],
)
def test_flips_are_used_where_neither_they_nor_both_together_change_a_class(tmp_path, twin, horizontal, vertical):
    policy = search(tmp_path, 24, "HorizontalFlip,VerticalFlip,Sharpness", twin)
    assert (policy.training.flip, policy.uses("VerticalFlip")) == (horizontal, vertical)
    assert not policy.uses("HorizontalFlip")  # twice would be not at all


def test_only_the_quarter_turns_that_keep_the_classes_are_used(tmp_path):
    assert {step.value for step, *_ in search(tmp_path, 12, "Rotate90").sub_policies} == {2}


@pytest.mark.parametrize("grey", [False, True])
def test_grey_images_get_no_ops_of_colour(tmp_path, grey):
    policy = search(tmp_path, 6, "Color,Hue,Sharpness", grey=grey)
    assert set(policy.frequencies()) == ({"Sharpness"} if grey else {"Color", "Hue", "Sharpness"})


def test_with_no_safe_op_the_result_is_no_policy(tmp_path):
    policy = search(tmp_path, 6, "Invert", "negative")
    assert policy.sub_policies == ((),) and "use no policy" in policy.about["recommendation"]["action"]
