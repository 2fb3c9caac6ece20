"""From the table of ops to the `if` chains that compiled code needs. Neither compiler can index a list of functions."""

import linecache
from collections.abc import Callable, Mapping
from typing import Any

from augpipe.kernels.portable import portable, with_callees
from augpipe.policy.op import Kind
from augpipe.policy.ops import OPS

CODES = {name: code for code, name in enumerate(OPS)}

# One step for one image is a row of floats. A kind of 0 does nothing. The arguments are a warp's six numbers in fixed
# point, or a box's four, or else the step's value, its partner image and the seed of its noise.
KIND, ARGUMENTS, FILL, CODE, ROW = 0, 1, 7, 8, 9
VALUE, PARTNER_IMAGE, SEED = range(ARGUMENTS, ARGUMENTS + 3)

# As plain numbers, for the compilers.
WARP, BOX, HISTOGRAM, CURVE, FILTER, LEVEL, MEAN, NOISE, PARTNER, STENCIL, COLOUR = map(int, Kind)


def functions(*kinds: int) -> dict[int, Callable[..., Any]]:
    """The functions of the ops of those kinds, by code."""
    return {CODES[name]: with_callees(op.function) for name, op in OPS.items() if op.kind in kinds}


def switch(name: str, cases: Mapping[int, Callable[..., Any]], parameters: str, otherwise: str = "") -> Any:
    """A portable `name(code, parameters)` that calls that code's case. With `otherwise` it returns a result."""
    lines = [f"def {name}(code, {parameters}):"]
    for code in cases:
        lines += [f"    if code == {code}:", f"        {'return ' * bool(otherwise)}case_{code}({parameters})"]
    source = "\n".join([*lines, f"    return {otherwise}" if otherwise else "", ""])
    scope: dict[str, Any] = {"__name__": __name__, **{f"case_{code}": case for code, case in cases.items()}}
    exec(compile(source, file := f"<augpipe's {name}>", "exec"), scope)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # cupyx.jit reads the source
    return portable(scope[name])
