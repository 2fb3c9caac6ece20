"""Holding out a share, and balancing classes."""

from collections import Counter

import numpy as np
import pytest
from helpers import encoded, fingerprint, numbered_arrays, numbers_in, picture, read_samples, write_tree
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import augpipe
from augpipe import AugpipeError, UsageError
from augpipe.job.balance import repeats
from augpipe.job.holdout import connect, hold_out

PLAIN = {"policy": None, "copies": 1}
SEED = np.zeros(1, np.uint64)


def imbalanced(root, counts):
    names = [f"{name}/{n}.png" for name, count in counts.items() for n in range(count)]
    return write_tree(root, {name: encoded(picture(n, 16, 16), "PNG") for n, name in enumerate(names)})


def sources(out, split):
    return [sample["source"] for sample in read_samples(out, f"{split}-*.tar")]


def by_class(names):
    return Counter(name.partition("/")[0] for name in names)


def test_shares_are_stratified_disjoint_and_seeded(tmp_path):
    source = imbalanced(tmp_path / "in", {"a": 100, "b": 30, "c": 10})
    augpipe.materialize(source, tmp_path / "out", validation="20%", test=0.1, **PLAIN)
    train, validation, test = (sources(tmp_path / "out", split) for split in ("train", "validation", "test"))
    assert (by_class(validation), by_class(test)) == ({"a": 20, "b": 6, "c": 2}, {"a": 10, "b": 3, "c": 1})
    assert len({*train, *validation, *test}) == len(train + validation + test) == 140
    augpipe.materialize(source, tmp_path / "same", validation=0.2, test=0.1, **PLAIN)
    assert fingerprint(tmp_path / "same") == fingerprint(tmp_path / "out")
    augpipe.materialize(source, tmp_path / "other", validation=0.2, test=0.1, seed=1, **PLAIN)
    assert len(set(validation) & set(sources(tmp_path / "other", "validation"))) < 14
    with pytest.raises(AugpipeError, match=r"validation_share: was 0.2, is 0.3"):
        augpipe.materialize(source, tmp_path / "out", validation=0.3, test=0.1, **PLAIN)


def test_groups_and_identical_images_stay_on_one_side(tmp_path):
    arrays, numbers = dict(np.load(numbered_arrays(tmp_path / "a.npz", 240, classes=3))), np.arange(240)
    arrays["images"][120::8] = arrays["images"][:120:8]  # which chains every other group to a later one
    np.savez(tmp_path / "a.npz", **arrays, groups=numbers // 4)
    augpipe.materialize(tmp_path / "a.npz", tmp_path / "out", validation=0.25, **PLAIN)
    train, validation = (read_samples(tmp_path / "out", f"{split}-*.tar") for split in ("train", "validation"))
    groups = [{int(sample["source"].split("/")[1]) // 4 for sample in split} for split in (train, validation)]
    contents = [set(numbers_in([sample["pixels"] for sample in split])) for split in (train, validation)]
    assert not groups[0] & groups[1] and not contents[0] & contents[1]
    assert all(17 <= count <= 23 for count in np.bincount([sample["label"] for sample in validation], minlength=3))


def test_a_share_that_cannot_be_had_is_refused(tmp_path):
    with pytest.raises(AugpipeError, match="Nothing of in can be held out"):
        augpipe.materialize(imbalanced(tmp_path / "in", {"a": 1, "b": 1}), tmp_path / "out", validation=0.5)
    source = imbalanced(tmp_path / "split", {"train/a": 4, "train/b": 4, "val/a": 1, "val/b": 1})
    with pytest.raises(UsageError, match="has its own validation split"):
        augpipe.materialize(source, tmp_path / "out", validation=0.5)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=300), st.floats(0.05, 0.6))
def test_single_images_give_each_class_its_share_to_within_one(labels, share):
    labels = np.array(labels)
    held = hold_out(labels, np.arange(len(labels)), share, SEED)
    totals, counts = np.bincount(labels), np.bincount(labels, held)
    assert (np.abs(counts - share * totals) < 1).all() and (counts < totals)[totals > 0].all()


def test_many_tiny_classes_still_give_the_whole_share():
    assert hold_out(np.arange(1000) // 2, np.arange(1000), 0.2, SEED).sum() == 200


def test_groups_that_mix_many_classes_give_about_the_share_of_each():
    labels = np.random.default_rng(0).integers(0, 300, 4000)
    held = hold_out(labels, np.arange(4000) // 4, 0.2, SEED)
    assert abs(held.mean() - 0.2) < 0.02
    ours, by_chance = (np.var(np.bincount(labels, each - 0.2)) for each in (held, np.arange(4000) < 800))
    assert ours < 0.7 * by_chance


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=200), st.floats(0.05, 0.6))
def test_no_unit_is_divided_and_no_class_leaves_training(samples, share):
    labels, units = np.array(samples).T
    held = hold_out(labels, units, share, SEED)
    assert not set(units[held]) & set(units[~held]) and set(labels[~held]) == set(labels)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=40))
def test_units_are_scipys_connected_components(pairs):
    first, second = np.array(pairs).T
    expected = connected_components((first[:, None] == first) | (second[:, None] == second))[1]
    units = connect(first, second)
    assert np.array_equal(units[:, None] == units, expected[:, None] == expected)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=60))
def test_repeats_level_the_classes_and_spread_evenly(samples):
    labels, usable = np.array(samples).T
    views = usable + np.bincount(repeats(labels, usable > 0, 0), minlength=len(labels))
    assert not views[usable == 0].any()
    for label in set(labels[usable > 0]):
        own = views[(labels == label) & (usable > 0)]
        assert own.sum() == np.bincount(labels, usable).max() and np.ptp(own) <= 1


def test_each_copy_is_balanced_with_views_that_differ(tmp_path):
    source = write_tree(imbalanced(tmp_path / "in", {"a": 50, "b": 10, "c": 4}), {"c/bad.png": "damaged"})
    result = augpipe.materialize(source, tmp_path / "out", balance=True, copies=2, pairing=0.5, crop="random")
    for split in "train", "train_paired":
        samples = read_samples(tmp_path / "out", f"{split}-*.tar")
        assert by_class(sample["source"] for sample in samples) == {"a": 50, "b": 50, "c": 50}
        assert len({sample["png"] for sample in samples}) > 145
        assert all(sample["partner"] != sample["source"] for sample in samples)
    assert result.rejects == len((tmp_path / "out/rejects.jsonl").read_text().splitlines()) == 1


def test_held_out_images_are_neither_balanced_nor_repeated_in_training(tmp_path):
    source = imbalanced(tmp_path / "in", {"a": 50, "b": 10})
    augpipe.materialize(source, tmp_path / "out", balance=True, validation=0.2, **PLAIN)
    train, validation = sources(tmp_path / "out", "train"), sources(tmp_path / "out", "validation")
    assert (by_class(train), by_class(validation)) == ({"a": 40, "b": 40}, {"a": 10, "b": 2})
    assert not set(train) & set(validation)
    with pytest.raises(AugpipeError, match="--balance needs classes"):
        augpipe.materialize(source / "a", tmp_path / "flat", balance=True)
