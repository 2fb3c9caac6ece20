"""The training's length decides how much augmentation the search recommends."""

import logging

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import encoded, write_tree
from search.made_up_sets import mean_colour, tints

import augpipe
from augpipe import Policy
from augpipe.policy import OPS, Step

pytest.importorskip("torch")

QUICK = {"model": mean_colour, "input_size": 16, "probe": 4, "ops": "HorizontalFlip,Rotate,Sharpness", "device": "cpu"}


@pytest.fixture(scope="module")
def tinted_photos(tmp_path_factory):
    images, labels = tints(40).values()
    files = {f"{labels[n]}/{n}.png": encoded(image.repeat(5, 0).repeat(5, 1), "PNG") for n, image in enumerate(images)}
    return write_tree(tmp_path_factory.mktemp("tinted"), files)


def ops_an_image(policy):
    return sum(policy.frequencies().values())


def test_by_default_photos_get_no_policy_but_a_crop_and_flips_and_the_report_says_so_first(tinted_photos, tmp_path):
    augpipe.search_policy(tinted_photos, tmp_path / "p.json", **QUICK)
    saved = Policy.load(tmp_path / "p.json")
    assert saved.sub_policies == ((),) and (saved.training.epochs, saved.training.flip) == (16, True)
    assert 0.08 < saved.training.crop_scale[0] < 1
    first_heading = (tmp_path / "p.html").read_text().split("<h2>")[1]
    assert first_heading.startswith("For 16 epochs, use no policy, random crops") and "--epochs" in first_heading


@pytest.mark.parametrize(("epochs", "expected"), [(24, 0), (48, 1), (96, 2), (1000, 2)])
def test_the_dose_grows_with_the_length(tinted_photos, epochs, expected):
    policy = augpipe.search_policy(tinted_photos, epochs=epochs, candidates=20, **QUICK)
    assert ops_an_image(policy) == pytest.approx(expected) and policy.training.epochs == epochs


@pytest.mark.parametrize(
    ("images", "small", "doses"), [(60, False, [0, 0.71, 1]), (300, False, [0, 0, 0.5]), (50_000, True, [0, 0.71, 1])]
)
def test_more_photos_need_a_longer_training_before_a_policy(images, small, doses):
    from augpipe.search.dose import DoseRule

    rule = DoseRule.of(images, small)
    assert [rule.dose(epochs) for epochs in (24, 64, 128, None)] == [*doses, 1]


def test_the_length_changes_only_how_often_the_ops_fire(tinted_photos):
    short, long = (augpipe.search_policy(tinted_photos, epochs=n, candidates=20, **QUICK) for n in (48, 200))
    assert short.sub_policies == tuple(tuple(step._replace(p=0.5) for step in steps) for steps in long.sub_policies)


def test_gamma_brightens_as_often_as_it_darkens():
    from augpipe.search.sweeps import Point, Sweep

    sweep, rng = Sweep(OPS["Gamma"], [Point(0.25, 0, True), Point(4, 0, True)]), np.random.default_rng(0)
    assert np.mean([sweep.draw(rng).value < 1 for _ in range(1000)]) == pytest.approx(0.5, abs=0.05)


def test_a_given_chance_stands_and_options_without_effect_are_named(tinted_photos, caplog):
    with caplog.at_level(logging.WARNING, "augpipe"):
        assert ops_an_image(
            augpipe.search_policy(tinted_photos, probability=0.4, keep=0.5, candidates=20, **QUICK)
        ) == pytest.approx(0.8)
        assert "--keep" not in caplog.text
        augpipe.search_policy(tinted_photos, keep=0.5, **QUICK)
    assert "--keep" in caplog.text


def test_small_images_are_searched_for_a_long_training_unless_told(sets):
    long, short = (augpipe.search_policy(sets / "tints.npz", epochs=n, candidates=20, **QUICK) for n in (None, 10))
    assert ops_an_image(long) >= 1.2 and ops_an_image(short) == 0
    assert (long.training.epochs, long.training.crop_scale, short.training.epochs) == (None, None, 10)


def test_on_photos_candidates_compete_only_with_those_of_the_same_first_op():
    from augpipe.search.matched import rivals

    pool, strength = [(Step(op),) for op in ("Invert", "Equalize")] * 50, np.random.default_rng(0).random(100)
    for by_op, kinds in (True, 1), (False, 2):
        groups = rivals(pool, strength, by_op)
        assert sorted(np.concatenate(groups)) == list(range(100))
        assert max(len({pool[n] for n in group}) for group in groups) == kinds
        assert max(np.ptp(strength[group]) for group in groups) < 0.5


def test_the_command_prints_the_recommendation_first(tinted_photos, tmp_path):
    from augpipe.cli import main

    flags = ["--model", "scratch", "--fit-steps", "1", "--input-size", "16", "--ops", "Rotate", "--device", "cpu"]
    done = CliRunner().invoke(main, ["search", str(tinted_photos), "--out", str(tmp_path / "p.json"), *flags])
    assert done.stdout.startswith("For 16 epochs, use no policy")
