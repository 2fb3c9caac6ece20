from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from augpipe import Policy, Schedule
from augpipe.augmenter import Augmenter
from augpipe.policy import Step
from augpipe.policy.crops import draw_crops
from augpipe.policy.pairing import Partners, others
from augpipe.policy.randomness import key, shuffled

KEYS = key(0, np.arange(5000)[:, None], np.arange(16)).ravel()  # as a job keys samples and copies
UNLIKELY = 1e-4


def test_sub_policies_ops_and_signs_are_drawn_as_the_policy_says():
    sub_policies = (
        (Step("Rotate", 0.3, 10), Step("Invert", 0.8)),
        (Step("Equalize", 0.5), Step("Color", 1, 1.5), Step("ShearX", 0.1, 0.2)),
        (Step("Solarize", 0.05, 9),),
    )
    augmenter, expected = Augmenter(Policy(sub_policies)), Counter()
    for steps in sub_policies:
        for fires in product([False, True], repeat=len(steps)):
            chance = np.prod([step.p if fired else 1 - step.p for step, fired in zip(steps, fires)])
            expected[tuple(step.op for step, fired in zip(steps, fires) if fired)] += chance / 3 * len(KEYS)
    table, draw = augmenter.table, augmenter.make_params(KEYS, np.ones((len(KEYS), 2), np.int64))
    seen = Counter(tuple(table.steps[n].op for n in row if n >= 0) for row in draw.steps.tolist())
    assert seen.keys() == (+expected).keys()
    assert stats.chisquare([seen[ops] for ops in seen], [expected[ops] for ops in seen]).pvalue > UNLIKELY
    rotations = draw.mirrored[draw.steps == 0]
    assert stats.binomtest(rotations.sum(), len(rotations)).pvalue > UNLIKELY
    assert not draw.mirrored[draw.steps == 3].any()


def test_random_crops_follow_torchvisions_distribution():
    transforms, torch = pytest.importorskip("torchvision.transforms"), pytest.importorskip("torch")
    torch.manual_seed(0)
    image = torch.empty(3, 375, 500)
    theirs = np.array([transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)])
    ours = draw_crops("random", False, KEYS, np.tile([375, 500], (len(KEYS), 1)), (224, 224))[:, [1, 0, 3, 2]]
    assert stats.ks_2samp(ours, theirs).pvalue.min() > UNLIKELY


@given(st.integers(1, 3000), st.integers(1, 3000), st.sampled_from(["random", "center", "pad", "none"]))
def test_crops_lie_inside_their_image(height, width, crop):
    rows = draw_crops(crop, True, KEYS[:50], np.tile([height, width], (50, 1)), (100, 300))
    assert (rows[:, :2] >= 0).all() and (rows[:, 2:4] >= 1).all()
    assert (rows[:, :2] + rows[:, 2:4] <= [width, height]).all()


@given(st.integers(1, 5000), st.integers(0, 2**63 - 1))
def test_a_shuffle_is_a_permutation_however_it_is_asked_for(size, seed):
    order = shuffled(np.arange(size), size, key(seed))
    assert np.array_equal(np.sort(order), np.arange(size))
    assert np.array_equal(shuffled(np.arange(size // 2, size), size, key(seed)), order[size // 2 :])


def test_a_shuffle_mixes_sorted_classes():
    classes = shuffled(np.arange(100_000), 100_000, key(0)) // 5000
    for first, second in (classes[:-1], classes[1:]), (classes, np.arange(100_000) // 5000):
        assert stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue > UNLIKELY


@pytest.mark.parametrize("rule", ["any", "other-class", "next-class"])
def test_partners_from_the_whole_set_are_exactly_the_allowed_ones(rule):
    labels = np.array([7, 2, 2, 9, 7, 7, 2])
    following = {2: 7, 7: 9, 9: 2}
    for sample, label in enumerate(labels):
        allowed = {
            "any": np.arange(7) != sample,
            "other-class": labels != label,
            "next-class": labels == following[label],
        }
        drawn = Partners(rule, labels).anywhere(np.full(600, sample), np.arange(600) / 600)
        assert np.array_equal(np.bincount(drawn, minlength=7), allowed[rule] * 600 / allowed[rule].sum())


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40))
def test_others_are_of_the_same_kind_and_never_oneself(kinds):
    kinds = np.array(kinds)
    found = others(KEYS[: len(kinds)], kinds)
    assert np.array_equal(kinds[found], kinds)
    assert np.array_equal(found == np.arange(len(kinds)), np.bincount(kinds)[kinds] == 1)


def test_the_schedule_has_three_phases():
    def phases(schedule, epochs):
        return "".join("P" if schedule.is_paired(epoch, epochs) else "." for epoch in range(epochs))

    assert phases(Schedule(), 30) == "...PPPPPPPP..PPPPPPPP..P......"
    assert phases(Schedule(warmup=2, finetune=1, paired=2, plain=1), 9) == "..PP.PP.."
    assert all(phases(Schedule(), epochs).endswith(".") for epochs in range(1, 40))
