"""What to do to an image: ops, policies, their files, and every random draw."""

from augpipe.policy.ops import OPS, Op
from augpipe.policy.policy import Policy, PolicyLike, Step
from augpipe.policy.schedule import Schedule

__all__ = ["OPS", "Op", "Policy", "PolicyLike", "Schedule", "Step"]
