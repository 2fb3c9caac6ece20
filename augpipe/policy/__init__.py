"""What to do to an image: ops, policies and their files, crops, partners, and the randomness that they share."""

from augpipe.policy.op import Op
from augpipe.policy.ops import OPS
from augpipe.policy.policy import Policy, PolicyLike
from augpipe.policy.schedule import Schedule
from augpipe.policy.steps import Step
from augpipe.policy.training import Training

__all__ = ["OPS", "Op", "Policy", "PolicyLike", "Schedule", "Step", "Training"]
