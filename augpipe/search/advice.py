"""A search's result in words."""

from typing import NamedTuple

from augpipe.options import SearchOptions
from augpipe.policy import Policy
from augpipe.search.dose import DoseRule
from augpipe.search.guard import Guard
from augpipe.search.probe import Score
from augpipe.search.sweeps import Sweep

_TOO_WEAK = 0.6  # of a random policy's strength


class Recommendation(NamedTuple):
    """What to train with, and why."""

    action: str
    reasons: list[str]


def recommend(policy: Policy, sweeps: list[Sweep], rule: DoseRule, options: SearchOptions) -> Recommendation:
    if options.method == "paper":
        reason = "The paper's method takes the lowest held-out loss. It knows nothing of your training's length."
        return Recommendation("Check this policy with `augpipe evaluate` before you use it.", [reason])
    epochs, scale, flip = policy.training.epochs, policy.training.crop_scale, policy.training.flip
    ops_an_image = sum(policy.frequencies().values())
    parts = [f"this policy ({ops_an_image:.1f} ops an image)" if ops_an_image else "no policy"]
    parts += [f"random crops of {scale[0]:.0%} to {scale[1]:.0%} of the area"] if scale else []
    parts += [] if flip is None else ["horizontal flips" if flip else "no flips"]
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    action = f"For {f'{epochs} epochs' if epochs else 'a long training'}, use {listed}."

    reasons = []
    if not any(sweep.safe_range for sweep in sweeps if sweep.op.name != "HorizontalFlip"):
        reasons.append("No other op that was searched both changes these images and keeps their classes.")
    elif options.probability or options.cutout:
        reasons.append("The options set how often its ops fire.")
    elif epochs and not rule.dose(epochs):
        reasons.append(
            f"In {epochs} epochs a model is still learning the plain images, and a policy slows that more than it "
            f"helps. With this many images it starts to pay after about {rule.start}. "
            "For a longer training, search with --epochs."
        )
    elif epochs:
        reasons.append(
            f"In {epochs} epochs a model starts to memorise its images, so a policy should pay. This is "
            f"{rule.dose(epochs):.0%} of the full dose, which suits {rule.full} epochs or more."
        )
    else:
        reasons.append("Small images are taken to train a model from scratch. For a short training, give --epochs.")
    if flip is not None:
        limit = next(sweep.limit for sweep in sweeps if sweep.op.name == "HorizontalFlip")
        reasons.append("Mirrored images keep their classes." if flip else f"Flips are off: {limit}.")
    return Recommendation(action, reasons)


def warnings(guard: Guard, clean: Score, chance: Score, found: Score) -> list[str]:
    said = []
    if not guard.informed:
        said.append(
            f"The model gets only {clean.accuracy:.0%} of the held-out images right, about chance, "
            "so this policy is no better than a random one. Check the labels, or try another --model."
        )
    if found.strength < _TOO_WEAK * chance.strength:
        said.append(
            f"This policy is close to doing nothing: it changes an image by {found.strength:.0f} levels where a "
            f"random one does by {chance.strength:.0f}, and leaves {found.untouched:.0%} untouched. "
            "The lowest loss always belongs to no augmentation; --method matched avoids that."
        )
    return said
