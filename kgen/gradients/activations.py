"""Two activations whose derived backward passes would do needless work."""

from collections.abc import Iterable
from typing import NamedTuple

from kgen.gradients import terms
from kgen.ir.tensor import Tensor
from kgen.spec import catalog


class Softmax(NamedTuple):
    """The derived rule would take an exponential and two more passes over each row."""

    logits: Tensor  # before any number for each row has been taken off them, which changes nothing
    axes: list[int]

    def share(self, y: Tensor, g: Tensor) -> Tensor:
        return terms.formula(
            "y * (g - total)", y=y, g=g, total=terms.total(terms.formula("g * y", g=g, y=y), self.axes)
        )


def softmax_of(y: Tensor) -> Softmax | None:
    """`exp(z) / sum(exp(z))`, with the sum's axes kept."""
    if _primitive_of(y) != "/" or _primitive_of(powers := y.args[0]) != "exp" or powers.dtype != y.dtype:
        return None
    total, (logits,) = y.args[1], powers.args
    if (
        total.op != "fold"
        or total.args != (powers,)
        or (op := total.attribute[0]).program.spec is not terms.sum_of(y.dtype).spec
        or op.over
    ):
        return None
    axes = [axis + len(y.dims) for axis in sorted(op.axes)]
    if _primitive_of(logits) == "-" and terms.fits(logits.dims, logits.args[0].dims):
        shift = logits.args[1].dims
        if all(-axis > len(shift) or shift[axis] is None for axis in op.axes):
            logits = logits.args[0]
    return Softmax(logits, axes)


def sharing_sigmoids(order: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Each SiLU as a backward pass is to compute it again: from the sigmoid that its slope needs."""
    found = (y for y in order if _primitive_of(y) == "silu")
    return {y: terms.formula("x * sigmoid(x)", x=y.args[0]).cast(y.dtype) for y in found}


def _primitive_of(x: Tensor) -> str | None:
    """If it is a built-in op that is just that, of its arguments in order."""
    if x.op != "map" or (program := x.attribute[0].program).catalog is not catalog.builtin():
        return None
    node = program.function.results[x.attribute[1]]
    return node.op if [arg.op == "input" and arg.value for arg in node.args] == list(program.inputs) else None
