import os
import subprocess
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import AUGPIPE, ROOT, as_flags, cli, wait_for
from search.made_up_sets import mean_colour, tints

import augpipe
from augpipe import AugpipeError, Policy, UsageError
from augpipe.policy import OPS, Step

torch = pytest.importorskip("torch")

QUICK = {"model": "scratch", "fit_steps": 120, "candidates": 300, "probe": 20}


def values(policy, op):
    return [step.value for steps in policy.sub_policies for step in steps if step.op == op]


def test_orientation_is_kept_where_it_is_the_class(sets, tmp_path, device):
    policy = augpipe.search_policy(sets / "arrows.npz", tmp_path / "p.json", device=device, **QUICK)
    assert 0 < max(values(policy, "Rotate")) <= 45
    scores = policy.about["scores"]
    assert scores["policy"]["loss"] < scores["random"]["loss"]
    assert scores["policy"]["strength"] > 0.85 * scores["random"]["strength"]
    saved = Policy.load(tmp_path / "p.json")
    assert saved == policy and (
        saved.about["method"],
        saved.about["seed"],
        saved.about["data"]["name"],
        saved.about["model"]["name"],
    ) == ("matched", 0, "arrows.npz", "scratch")
    assert {steps[-1][:2] for steps in policy.sub_policies} == {("Cutout", saved.about["settings"]["cutout"])}
    assert "<svg" in (tmp_path / "p.html").read_text()


def test_colour_is_kept_where_it_is_the_class_and_a_seed_repeats(sets):
    policy = augpipe.search_policy(sets / "tints.npz", **QUICK)
    assert not policy.uses("Invert") and not policy.uses("Equalize")
    assert min(values(policy, "Solarize")) > 150 and min(values(policy, "Color")) > 0.1
    assert max(values(policy, "Rotate")) > 60
    assert (
        augpipe.search_policy(sets / "tints.npz", **QUICK)
        == policy
        != augpipe.search_policy(sets / "tints.npz", seed=1, **QUICK)
    )


class KnownLosses:
    """A probe whose loss is 1, plus `per_op` for each firing of Invert and `per_size` times that of a Cutout."""

    def __init__(self, per_op, per_size):
        self.cost = lambda step: step.p * (per_size * step.value if step.op == "Cutout" else per_op)

    def judge(self, policy, positions):
        return SimpleNamespace(loss=np.array([1 + sum(map(self.cost, steps)) for steps in policy.sub_policies]))


@pytest.mark.parametrize(
    ("per_op", "per_size", "largest_safe", "small", "options", "expected"),
    [
        (0.1, 1, 0.6, True, {}, (1, 1, 0.6)),
        (0.1, 1, 0.3, True, {}, (1, 1, 0.3)),
        (2, 0, 0, True, {}, (0.85, 0, 0)),  # 1 + 2 * 0.85 is the limit of 2.7
        (5, 8, 0.6, True, {}, (0.6, 0.8, 0.25)),  # 1 + 8 * 0.25 is the limit of 3
        (0.1, 1, 0.6, False, {}, (1, 0, 0)),
        (0.1, 1, 0.6, True, {"cutout": 0}, (1, 0, 0)),
        (0.1, 8, 0.6, False, {"cutout": 0.5, "probability": 0.3}, (0.3, 0.5, 0.25)),
    ],
)
def test_the_intensity_is_the_most_that_the_loss_allows(per_op, per_size, largest_safe, small, options, expected):
    from augpipe.options import SearchOptions
    from augpipe.search.intensity import choose_intensity
    from augpipe.search.sweeps import Point, Sweep

    sweep = Sweep(OPS["Cutout"], [Point(size, 1, size <= largest_safe) for size in (0.15, 0.3, 0.45, 0.6)])
    probe, kept = KnownLosses(per_op, per_size), [(Step("Invert"),)] * 9
    assert choose_intensity(probe, 1, kept, [sweep], SearchOptions.parse(options), small) == expected


def test_an_intensity_sets_every_chance_and_spreads_the_cutouts():
    from augpipe.search.intensity import Intensity

    pool, softened = [(Step("Invert"),)] * 3, Step("Invert", 0.5)
    assert Intensity(0.5, 0.7, 0.3).applied_to(pool) == [
        (softened, Step("Cutout", 0.7, size)) for size in (0.3, 0.2, 0.1)
    ]
    assert Intensity(0.5, 0, 0).applied_to(pool) == [(softened,)] * 3


@pytest.mark.parametrize(
    ("labels", "fit_steps", "fitted"), [("true", None, "30"), ("random", None, "60"), ("random", 5, "5")]
)
def test_a_model_that_has_not_learnt_its_images_is_tuned_again(labels, fit_steps, fitted):
    from augpipe.kernels.devices import CPU
    from augpipe.options import ModelOptions
    from augpipe.search.data import LabelledImages
    from augpipe.search.fitting import fit
    from augpipe.search.models import Network, Preprocessing

    images, truth = tints(200).values()
    data = LabelledImages(CPU, images, truth if labels == "true" else np.sort(truth), np.arange(200), list("abcd"))
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 256, 1), nn.BatchNorm2d(256), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    network = Network(model, Preprocessing(None, (0.5,) * 3, (0.5,) * 3), trainable=True)
    assert fit(network, data, ModelOptions.parse({"fit_steps": fit_steps}), 0)[1] == f"fine-tuned for {fitted} steps"


def test_photos_get_no_closing_cutout(photos):
    policy = augpipe.search_policy(photos, model=mean_colour, input_size=16, candidates=20, probe=4, epochs=100)
    assert {len(steps) for steps in policy.sub_policies} == {2} and policy.about["settings"]["cutout"] == 0


def test_scores_are_the_models_loss_and_the_pixels_change(sets):
    from augpipe.kernels.devices import CPU
    from augpipe.options import ModelOptions
    from augpipe.search.workbench import Workbench

    weights = 4 * torch.tensor([[1.0, -1, -1], [-1, 1, 1], [-1, -1, 1], [1, 1, -1]])
    options = {"model": lambda x: x.mean((2, 3)) @ weights.T, "mean": (0.5,) * 3, "std": (0.5,) * 3, "device": "cpu"}
    half = Policy(((Step("Invert", 0.5),),), "half")
    none, inverted, mixed = augpipe.score_policies(sets / "tints.npz", [Policy(((Step("Invert"),),)), half], **options)
    held_out = Workbench.load(sets / "tints.npz", ModelOptions.parse(options), CPU).probe()[0].data
    logits = torch.tensor((255 - held_out.pixels).mean((1, 2)) / 127.5 - 1).float() @ weights.T
    assert inverted.loss == pytest.approx(
        torch.nn.functional.cross_entropy(logits, torch.tensor(held_out.labels)).item(), abs=1e-3
    )
    assert inverted.strength == pytest.approx(
        np.sqrt(((255 - 2.0 * held_out.pixels) ** 2).mean((1, 2, 3))).mean(), abs=0.01
    )
    assert (none.strength, none.untouched, none.accuracy, inverted.untouched, inverted.accuracy) == (0, 1, 1, 0, 0)
    assert mixed.untouched == pytest.approx(0.5, abs=0.06)

    swapped = options | {"model": lambda x: x.mean((2, 3)) @ weights[[1, 0, 2, 3]].T}
    assert augpipe.score_policies(sets / "tints.npz", [], **swapped)[0].accuracy == 1


def test_splits_are_stratified_and_keep_groups_together():
    from augpipe.kernels.devices import CPU
    from augpipe.search.data import LabelledImages, split

    groups = np.arange(600) // 3
    data = LabelledImages(CPU, np.zeros((600, 1, 1, 3), np.uint8), (groups >= 50).astype(int), groups, ["a", "b"])
    fitting, held_out = split(data, 0.6, np.random.default_rng(0))
    assert np.bincount(fitting.labels).tolist() == [90, 270] and np.bincount(held_out.labels).tolist() == [60, 180]
    assert not set(fitting.groups) & set(held_out.groups) and held_out.labels[:20].sum() == 10


@pytest.mark.parametrize(
    ("labels", "message"), [([0] * 20, "one class"), (list(range(20)), "too few images"), ([-1] * 20, "no labels")]
)
def test_data_that_cannot_be_searched_gets_a_clear_message(tmp_path, labels, message):
    np.savez(tmp_path / "a.npz", images=tints(20)["images"], labels=labels)
    with pytest.raises(AugpipeError, match=message):
        augpipe.search_policy(tmp_path / "a.npz", model="scratch")


PAPER = {
    "method": "paper",
    "model": mean_colour,
    "folds": 2,
    "rounds": 2,
    "trials": 14,
    "top": 3,
    "sub_policies": 2,
    "probe": 24,
}


@pytest.mark.parametrize("objective", ["loss", "reward"])
def test_the_paper_method_returns_the_union_of_the_best_trials(sets, tmp_path, monkeypatch, objective):
    from augpipe.search import paper

    trials, add = [], paper.Journal.add
    monkeypatch.setattr(paper.Journal, "add", lambda journal, trial: (trials.append(trial), add(journal, trial)))
    policy = augpipe.search_policy(sets / "tints.npz", tmp_path / "p.json", objective=objective, **PAPER)
    best = [
        trial for start in range(0, 56, 14) for trial in sorted(trials[start : start + 14], key=lambda t: t.cost)[:3]
    ]
    assert len(trials) == 56 and set(policy.sub_policies) == {
        steps for trial in best for steps in trial.policy.sub_policies
    }
    assert len(policy) == 24 and sorted(os.listdir(tmp_path)) == ["p.html", "p.json"]
    for step in (step for steps in policy.sub_policies for step in steps if step.value is not None):
        assert OPS[step.op].usual[0] <= step.value <= OPS[step.op].usual[1]


@pytest.mark.parametrize(("ops", "warned"), [(["Invert", "Sharpness"], True), (["Rotate", "ShearX"], False)])
def test_the_paper_method_says_when_it_found_next_to_nothing(sets, tmp_path, ops, warned):
    """Inverting changes these classes, so the search avoids it; a warp that keeps the colour costs it little."""
    model = mean_colour if warned else lambda x: x[:, :, 7:9, 7:9].mean((2, 3)).cpu().numpy()
    options = PAPER | {"model": model, "folds": 1, "rounds": 1, "trials": 60, "sub_policies": 1, "ops": ops}
    policy = augpipe.search_policy(sets / "tints.npz", tmp_path / "p.json", **options)
    strength = {name: score["strength"] for name, score in policy.about["scores"].items()}
    assert (strength["policy"] < 0.6 * strength["random"]) == warned
    assert ("close to doing nothing" in (tmp_path / "p.html").read_text()) == warned


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 9, "top": 2}, "--trials, --top apply only with --method paper"),
        ({"executor": "ray"}, "--method paper"),
        ({"method": "paper", "keep": 0.5}, "--keep applies only with --method matched"),
        ({"method": "paper", "ray_address": "127.0.0.1:1"}, "--executor ray"),
        ({"ops": "Rotate", "cutout": 0.5}, "holds Cutout"),
        ({"architecture": "resnet18"}, "file of weights"),
        ({"model": "scratch", "mean": (0, 0, 0)}, "pretrained"),
        ({"model": mean_colour, "fit_steps": 5}, "can train"),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(sets, options, message):
    with pytest.raises(UsageError, match=message):
        augpipe.search_policy(sets / "tints.npz", **options)


def test_an_interrupted_study_resumes_to_the_same_policy(sets, tmp_path, monkeypatch):
    from augpipe.search import paper

    options = {
        "method": "paper",
        "model": "scratch",
        "fit_steps": 10,
        "folds": 2,
        "rounds": 1,
        "trials": 30,
        "probe": 8,
    }
    flags = as_flags(options)
    study, out = tmp_path / "p.json.study", tmp_path / "p.json"
    job = subprocess.Popen([*AUGPIPE, "search", sets / "tints.npz", "--out", out, *flags], stderr=subprocess.DEVNULL)
    wait_for(lambda: study.exists() and study.read_text().count("\n") > 15)
    job.kill()
    job.wait()
    study.write_text(study.read_text() + '[0, 0, {"0 0 op')
    with pytest.raises(UsageError, match="trials was 30, is 31"):
        augpipe.search_policy(sets / "tints.npz", out, **options | {"trials": 31})
    finished, added, add = study.read_text().count("\n") - 1, [], paper.Journal.add
    monkeypatch.setattr(paper.Journal, "add", lambda journal, trial: added.append(trial) or add(journal, trial))
    resumed = augpipe.search_policy(sets / "tints.npz", out, **options)
    assert len(added) == 2 * 30 - finished  # starting over would give the same policy too
    assert resumed == augpipe.search_policy(sets / "tints.npz", **options)


def test_the_paper_method_starts_a_ray_of_its_own(sets, ray):
    options = PAPER | {"model": torch.nn.AdaptiveAvgPool2d(1), "folds": 1, "rounds": 1, "trials": 4}
    found = augpipe.search_policy(sets / "tints.npz", executor="ray", **options)
    assert found == augpipe.search_policy(sets / "tints.npz", **options) and not ray.is_initialized()


def test_the_paper_method_gives_the_same_policy_on_ray_despite_a_lost_node(sets, two_nodes, monkeypatch):
    from augpipe.search import paper

    options = PAPER | {"model": torch.nn.AdaptiveAvgPool2d(1), "rounds": 1, "trials": 6}
    expected = augpipe.search_policy(sets / "tints.npz", **options)
    node, add = next(iter(two_nodes.worker_nodes)), paper.Journal.add
    both_running = threading.Barrier(2, lambda: two_nodes.remove_node(node, allow_graceful=False), timeout=100)

    def add_and_lose(journal, trial):
        add(journal, trial)
        if len(journal.of(trial.fold, 0)) == 2:
            both_running.wait()

    monkeypatch.setattr(paper.Journal, "add", add_and_lose)
    found = augpipe.search_policy(sets / "tints.npz", executor="ray", ray_address=two_nodes.address, **options)
    assert found == expected and not two_nodes.worker_nodes


def test_the_commands_print_scores_and_the_papers_job_runs(sets, tmp_path):
    table = cli("score", sets / "tints.npz", "--policy", "randaugment", "--model", "scratch", "--fit-steps", 5).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["Policy", "none", "randaugment"]
    flags = ["--model", "scratch", "--fit-steps", 5, "--folds", 1, "--trials", 11, "--probe", 8]
    cli("search", sets / "tints.npz", "--config", ROOT / "pipelines/fast-autoaugment-search.toml", *flags, cwd=tmp_path)
    assert len(Policy.load(tmp_path / "policy.json")) == 100
