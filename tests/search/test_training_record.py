"""A policy file says what training it was made for, and a job follows that."""

import json

import pytest

from augpipe import Policy, UsageError
from augpipe.options import ImageOptions
from augpipe.policy import Step, Training
from augpipe.render import Recipe
from augpipe.render.survey import Survey

NAMED = Policy([[Step("Invert")]], training=Training(40, (0.5, 1.0), True))


def test_it_survives_saving_and_is_left_out_if_empty(tmp_path):
    NAMED.save(tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["training"] == {
        "epochs": 40,
        "crop_scale": [0.5, 1],
        "flip": True,
    }
    assert Policy.load(tmp_path / "p.json").training == NAMED.training
    assert "training" not in Policy([[]]).to_json()


@pytest.mark.parametrize(
    "training",
    [[], {"epoch": 3}, {"epochs": 0}, {"epochs": True}, {"flip": "no"}, {"crop_scale": 0.5}, {"crop_scale": [1, 0.5]}],
)
def test_a_wrong_record_is_refused_by_name(training):
    with pytest.raises(UsageError, match=r"p\.json: training"):
        Policy.from_json({"training": training, "sub_policies": [[]]}, "p.json")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("random", (0.5, 1), True)),
        ({"crop": "random", "flip": False}, ("random", (0.5, 1), False)),
        ({"crop_scale": "0.2:0.9"}, ("random", (0.2, 0.9), True)),
        ({"crop": "none"}, ("none", (0.08, 1), True)),
        ({"policy": "none"}, ("none", (0.08, 1), False)),
    ],
)
def test_a_job_follows_it_unless_told_otherwise(options, expected):
    recipe = Recipe.resolve(ImageOptions.parse({"policy": NAMED} | options), Survey((100, 100), None))
    assert (recipe.crop, recipe.crop_scale, recipe.flip) == expected
