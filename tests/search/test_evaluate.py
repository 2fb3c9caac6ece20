import json

import numpy as np
import pytest
from helpers import cli, read_samples
from search.made_up_sets import tints

import augpipe
from augpipe import Policy, UsageError
from augpipe.options import EvaluateOptions
from augpipe.policy import Step, Training

torch = pytest.importorskip("torch")


def tiny_model():
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1))


@pytest.fixture
def trainings(monkeypatch):
    """Stands in for the fine-tuner's training loop, and keeps the batches that each training would have had."""
    seen = []

    def train(network, optimizer, batches, steps, advance):
        seen.append([batch for batch, _ in zip(batches, range(steps))])

    monkeypatch.setattr("augpipe.search.trainers.fine_tuner.train", train)
    return seen


def test_fine_tuning_tells_a_harmful_policy_from_a_harmless_one(sets, device):
    model, policies = tiny_model(), [Policy([[Step(op)]], op) for op in ("Invert", "VerticalFlip")]
    before = {name: value.clone() for name, value in model.state_dict().items()}
    options = {"model": model, "steps": 40, "learning_rate": 0.03, "seeds": 2, "device": device}
    none, inverted, flipped = augpipe.evaluate(sets / "tints.npz", sets / "tints.npz", policies, **options)
    assert none.mean == 0 and inverted.mean > 90 and inverted.gain == pytest.approx(-inverted.mean, abs=0.01)
    assert [none.verdict, inverted.verdict, flipped.verdict] == [None, "worse", "within the noise"]
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_fine_tuning_sees_the_images_that_the_job_stores(photos, tmp_path, trainings):
    policy = Policy([[Step("Rotate", 0.5, 30)]], "p", training=Training(3, (0.5, 1), True))
    augpipe.materialize(photos, tmp_path / "out", policy=policy, copies=3, size=72, format="png", seed=5)
    _, outcome = augpipe.evaluate(photos, photos, policy, model=tiny_model(), size=72, seeds=1, seed=5, device="cpu")
    stored = [(sample["pixels"].tobytes(), sample["label"]) for sample in read_samples(tmp_path / "out")]
    trained = [(image.tobytes(), label) for batch in trainings[1] for image, label in zip(*batch)]
    assert sorted(trained) == sorted(stored) and outcome.crop == "0.5:1 of the area, flips"


def test_steps_set_the_length_and_options_hold_for_every_arm(photos, trainings):
    policy = Policy([[]], "p", training=Training(3, (0.5, 1), True))
    options = {"size": 72, "seeds": 1, "steps": 7, "batch_size": 20, "crop_scale": "0.3:1", "flip": False}
    outcomes = augpipe.evaluate(photos, photos, policy, model=tiny_model(), device="cpu", **options)
    assert [outcome.crop for outcome in outcomes] == ["0.3:1 of the area"] * 2
    assert [[len(labels) for _, labels in batches] for batches in trainings] == [[20] * 7] * 2
    assert all(np.array_equal(first[0], second[0]) for first, second in zip(*trainings))


def test_stored_shards_are_fine_tuned_on_for_as_long_as_the_other_arms(photos, tmp_path, trainings):
    augpipe.materialize(photos, tmp_path / "out", policy="none", copies=2, size=72)
    options = {"model": tiny_model(), "size": 72, "seeds": 1, "epochs": 3, "device": "cpu"}
    assert augpipe.evaluate(photos, photos, datasets=[tmp_path / "out"], **options)[1].arm == "out"
    assert [[images.shape for images, _ in batches] for batches in trainings] == [[(30, 72, 72, 3)] * 6] * 2


def test_the_loaders_flips_mirror_about_half(photos, trainings):
    options = {"model": tiny_model(), "size": 72, "seeds": 1, "epochs": 3, "device": "cpu"}
    for flip in False, True:
        augpipe.evaluate(photos, photos, flip=flip, **options)
    assert [len(labels) for _, labels in trainings[0]] == [30] * 6
    plain, flipped = (np.concatenate([images for images, _ in batches]) for batches in trainings)
    same, mirrored = ((plain == images).all((1, 2, 3)) for images in (flipped, flipped[:, :, ::-1]))
    assert (same ^ mirrored).all() and 0.3 < mirrored.mean() < 0.7


@pytest.mark.parametrize(
    ("small", "options", "model"),
    [(False, {}, "timm/resnet18.a1_in1k"), (True, {}, "scratch"), (False, {"width": 8}, "scratch")],
)
def test_photos_are_fine_tuned_by_default(small, options, model):
    assert EvaluateOptions.parse(options).with_model(small).model == model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3, "steps": 9}, "--steps applies only without --epochs"),
        ({"model": "resnet18", "width": 8}, "--model scratch"),
        ({"crop_scale": "0.5:1"}, "pretrained"),
        ({"model": "a.onnx"}, "cannot be fine-tuned"),
        ({"model": lambda x: x}, "torch.nn.Module"),
        ({"pairing": True, "epochs": 2}, "more than 2 epochs"),
    ],
)
def test_an_option_that_cannot_take_effect_is_an_error(tmp_path, options, message):
    np.savez(tmp_path / "a.npz", **tints(20))
    with pytest.raises(UsageError, match=message):
        augpipe.evaluate(tmp_path / "a.npz", tmp_path / "a.npz", **options)


@pytest.mark.parametrize(("of_seeds", "of_images"), [(0, 0), (0.03, 0), (0, 0.15)])
def test_noise_is_seldom_called_a_difference_and_a_large_gain_always(of_seeds, of_images):
    from augpipe.search.outcomes import compare

    rng = np.random.default_rng(0)

    def mistakes(rate):
        return rng.random((3, 400)) < rate + rng.normal(0, of_seeds, (3, 1)) + rng.normal(0, of_images, 400)

    def share(verdict, rate):
        return np.mean([compare("", mistakes(rate), mistakes(0.4)).verdict == verdict for _ in range(400)])

    assert 0.92 < share("within the noise", 0.4) < 1 and share("better", 0.1) > 0.97


def test_evaluate_divides_copies_as_materialize_does():
    from augpipe.search.trainers.base import copies_by_epoch

    settings = EvaluateOptions.parse({"copies": 5, "pairing": 0.5})  # 2.5 rounds up to 3
    assert set(copies_by_epoch(settings, 40, True)) == {(0, False), (1, False), (0, True), (1, True), (2, True)}
    assert set(copies_by_epoch(settings, 40, False)) == {(number, False) for number in range(5)}


def test_evaluate_tells_a_harmful_policy_from_none(sets, tmp_path):
    Policy(((Step("Rotate", 1, 180),),)).save(harmful := tmp_path / "upside-down.json")
    augpipe.materialize(sets / "arrows.npz", tmp_path / "stored", policy=harmful, copies=2)
    flags = ["--seeds", 2, "--epochs", 12, "--width", 8, "--batch-size", 40, "--copies", 4, "--pairing", 0.5, "--json"]
    done = cli(
        "evaluate",
        sets / "arrows.npz",
        sets / "arrows-test.npz",
        "--policy",
        harmful,
        "--dataset",
        tmp_path / "stored",
        *flags,
    )
    arms = {arm["arm"]: arm for arm in json.loads(done.stdout)}
    assert list(arms) == ["none", "none + pairing", "upside-down.json", "upside-down.json + pairing", "stored"]
    assert [arm["mean"] > 50 for arm in arms.values()] == [False, False, True, True, True]
    assert [arm["verdict"] for arm in arms.values()][2:] == ["worse"] * 3
    assert arms["none"]["mean"] < 10 and all(len(arm["errors"]) == 2 for arm in arms.values())
