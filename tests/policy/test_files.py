import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from augpipe import Policy, UsageError
from augpipe.policy import OPS, Step
from augpipe.policy.files import BUILT_IN

CLEAN = '{"format": 1, "sub_policies": [\n[{"op": "Rotate", "p": 1.0, "value": 12.5}, {"op": "Equalize", "p": 0.4}]]}'

steps = st.sampled_from(list(OPS.values())).flatmap(
    lambda op: st.builds(Step, st.just(op.name), st.floats(0, 1), st.floats(*op.allowed) if op.unit else st.none())
)
words = st.sampled_from(["op", "p", "value", "format", "sub_policies", "about", *OPS])
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(st.lists(st.lists(steps, max_size=5).map(tuple), min_size=1, max_size=5))
def test_a_saved_policy_loads_equal(tmp_path_factory, sub_policies):
    policy, path = Policy(tuple(sub_policies)), tmp_path_factory.getbasetemp() / "saved.json"
    policy.save(path)
    assert Policy.load(path) == policy


@given(documents | st.lists(st.lists(documents, max_size=2), max_size=2))
def test_any_json_is_a_valid_policy_or_a_usage_error(document):
    try:
        policy = Policy.from_json(document)
    except UsageError as error:
        assert str(error).startswith("policy")
    else:
        assert Policy.from_json(policy.to_json()) == policy


def test_the_official_form_maps_levels_over_the_papers_range():
    policy = Policy.from_json([[["Rotate", 0.5, 0.75], ["Posterize", 1, 0], ["Invert", 0.1, 0.3]]])
    assert policy.sub_policies == ((Step("Rotate", 0.5, 15), Step("Posterize", 1, 4), Step("Invert", 0.1)),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_editors_encodings_and_line_ends_change_nothing(tmp_path, encoding):
    (tmp_path / "p.json").write_bytes(CLEAN.replace("\n", "\r\n").encode(encoding))
    assert Policy.load(tmp_path / "p.json").sub_policies == ((Step("Rotate", 1, 12.5), Step("Equalize", 0.4)),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rotate", "Rotat", r"sub_policies\[0\]\[0\].*Did you mean Rotate\?.*ShearX"),
        ("0.4", "40", r"sub_policies\[0\]\[1\].*from 0 to 1, not 40"),
        ("12.5", "500", "degrees.*-180 to 180"),
        ("12.5", "NaN", "not NaN"),
        ("12.5", "9" * 5000, "-180 to 180"),
        (', "value": 12.5', "", "value"),
        ('"value"', '"level"', "Allowed: op, p, value"),
        ('"p": 0.4', '"p": 0.4, "p": 1', "two different values"),
        ("0.4}", "0.4},", "line 2, column"),
        ('"format": 1', '"format": 2', "reads 1"),
        (CLEAN, "[" * 100_000, "nested too deeply"),
        (CLEAN, json.dumps([[["Invert", 1, 0]] * 33]), "limit is 32"),
        (CLEAN, " " * (17 << 20), "limit of 16 MiB"),
    ],
    ids=range(13),
)
def test_errors_name_the_place_and_what_is_allowed(tmp_path, old, new, message):
    (tmp_path / "p.json").write_text(CLEAN.replace(old, new))
    with pytest.raises(UsageError, match=message):
        Policy.load(tmp_path / "p.json")


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_ins_are_valid_policies(name):
    policy = Policy.load(name)
    assert Policy.from_json(policy.to_json()) == policy


@pytest.mark.parametrize("dataset", ["cifar10", "svhn", "imagenet"])
def test_autoaugment_equals_torchvisions(dataset):
    transforms = pytest.importorskip("torchvision.transforms")
    theirs = transforms.AutoAugment(transforms.AutoAugmentPolicy(dataset))
    space = theirs._augmentation_space(10, (1, 1))
    for steps, row in zip(Policy.load(f"autoaugment-{dataset}").sub_policies[::4], theirs.policies, strict=True):
        for step, (op, p, level) in zip(steps, row, strict=True):
            assert (step.op, step.p) == (op, p)
            if level is not None:
                assert np.isclose(step.value, space[op][0][level].item() + (OPS[op].unit == "factor"), atol=1e-4)


def test_the_published_fast_autoaugment_policies_load(data):
    assert sorted(len(Policy.load(path)) for path in (data / "policies").iterdir()) == [493, 497, 498]


def test_the_official_codes_further_ops_keep_their_ranges():
    policy = Policy.from_json([[["TranslateXAbs", 1, 0.2], ["Posterize2", 1, 0.5], ["CutoutAbs", 1, 0.25]]])
    assert policy.sub_policies == ((Step("TranslateXAbs", 1, 2), Step("Posterize", 1, 2), Step("CutoutAbs", 1, 5)),)


@pytest.mark.parametrize(
    ("sub_policies", "message"),
    [
        ([[Step("Rotat", 1, 9)]], "Did you mean Rotate"),
        ([[Step("Rotate", 1, 500)]], "-180 to 180"),
        ([[Step("Rotate")]], "value"),
        ([[Step("Invert", 2)]], "from 0 to 1"),
        ([Step("Invert")], "must be a list of ops"),
        ([], "at least one"),
    ],
)
def test_a_policy_built_in_python_is_checked(sub_policies, message):
    with pytest.raises(UsageError, match=message):
        Policy(sub_policies)


@pytest.mark.parametrize("text", ["rand-m9-n2", "rand-m7-n4-mstd1.0-inc1", "rand-m8-n1-mstd101-p0.8"])
def test_timms_strings_draw_the_ops_and_values_that_timm_draws(text):
    import random
    from collections import defaultdict

    theirs, calls = pytest.importorskip("timm.data.auto_augment").rand_augment_transform(text), defaultdict(list)
    for op in theirs.ops:
        name = op.name.removesuffix("Increasing").removesuffix("Rel")
        op.aug_fn = lambda image, value=0, name=name, **_: calls[name].append(abs(value))
    random.seed(0)
    np.random.seed(0)
    for _ in range(10_000):
        theirs(None)
    policy = Policy.load(text)
    assert policy.frequencies() == pytest.approx({op: len(seen) / 10_000 for op, seen in calls.items()}, rel=0.15)
    for op, seen in calls.items():
        ours = [step.value or 0 for steps in policy.sub_policies for step in steps if step.op == op]
        assert np.mean(ours) == pytest.approx(np.mean(seen), abs=0.25 * np.std(seen) + 1e-4), op
        assert np.std(ours) == pytest.approx(np.std(seen), rel=0.2, abs=1e-4), op


@pytest.mark.parametrize("text", ["rand-m9-x2", "rand-m9-m8", "rand-n0", "rand-tweights", "rand-p7"])
def test_a_timm_string_is_never_read_in_part(text):
    with pytest.raises(UsageError, match=text):
        Policy.load(text)


@pytest.mark.parametrize("name", ["", "."])
def test_an_empty_name_or_a_folder_is_no_policy(name):
    with pytest.raises(UsageError, match="neither a file nor a built-in"):
        Policy.load(name)
