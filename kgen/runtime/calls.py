"""What the calls of all families share."""

from collections.abc import Callable, Sequence
from functools import partial
from sys import modules
from typing import Any, Generic, TypeVar

import numpy as np

from kgen.locks import delays_forks
from kgen.runtime import arrays, device, foreign, tensors
from kgen.runtime.library import Library
from kgen.schedule.kernels import Kernel
from kgen.spec import promotion
from kgen.spec.model import Spec

S = TypeVar("S", bound=Spec, covariant=True)
T = TypeVar("T")

_MOST_KEPT = 256  # plans for one op; they hold shapes, of which a program may have any number
_PLAIN = frozenset([np.ndarray, type(None), bool, int, float, str, dict])


class DeviceReplays:
    """Calls on device arrays go through `cuda.replays`, which is imported for the first of them."""

    def __init__(self, written: int) -> None:
        self._written = written
        self._replays: Any = None

    def call(self, values: Sequence[Any], in_full: Callable[[Sequence[Any]], Any]) -> Any:
        if self._replays and (result := self._replays.run(values)) is not None:
            if values[self._written] is not None:
                tensors.note_written(values[self._written])
            return result
        if not any(map(device.is_array, values)):
            return in_full(values)
        from kgen.runtime.cuda.replays import Replays

        self._replays = self._replays or Replays()
        return self._replays.record(values, self._written, partial(in_full, values))


class Call(Generic[S]):
    """Takes the values of an op's parameters, in order. Without `promote`, the op keeps its operands' dtype."""

    written = -1  # the parameter that it writes to

    def __init__(self, library: Library, spec: S, promote: bool = True) -> None:
        self.library, self.spec, self.promote = library, spec, promote
        self._replays = DeviceReplays(self.written)

    def __call__(self, *operands: Any) -> Any:
        """A subclass may try a plan that it has kept first."""
        if "torch._dynamo" in modules and tensors.is_compiling():
            return tensors.uncompiled(self.__call__, *operands)
        return self._dispatch(operands)

    def __reduce__(self) -> Any:
        return _restore, (type(self), self.library, self.spec.name, self.promote)

    def kernel(self, *operands: Any) -> Kernel:
        """Unless a subclass says otherwise, it has the dtype of the first operand."""
        dtype = arrays.dtype_of(arrays.as_array(self.spec.name, operands[0]).dtype)
        if dtype not in self.spec.dtypes:
            raise promotion.unsupported(self.spec, dtype)
        return Kernel(self.spec, dtype)

    def memory(self, *operands: Any) -> list[np.dtype]:
        """The dtypes of the arrays that a device's kernel would be handed."""
        return [self.kernel(*operands).dtype.numpy] * 2

    def _checked(self, operands: Sequence[Any]) -> Any:
        raise NotImplementedError

    @delays_forks
    def _dispatch(self, operands: Sequence[Any]) -> Any:
        if _PLAIN.issuperset(map(type, operands)):
            return self._checked(operands)
        return self._replays.call(operands, self._with_others)

    def _with_others(self, operands: Sequence[Any]) -> Any:
        """Some operands are not NumPy's."""
        for operand in operands:
            if hasattr(type(operand), "__kgen_call__"):  # it is being traced
                return operand.__kgen_call__(self, operands)
        if foreign.has_lazy(operands):
            from kgen import lazy

            return lazy.call(self, operands)
        op, written = self.spec.name, operands[self.written]
        views = [tensors.view(op, x) if tensors.is_tensor(x) and not x.is_cuda else x for x in operands]
        if all(x is y for x, y in zip(views, operands, strict=True)):
            return foreign.like_inputs(self._checked(operands), operands, written)
        if views[self.written] is not written:
            tensors.check_writable(op, written, "out" if self.written else "data")
        result = self(*views)
        return foreign.like_inputs(written if result is views[self.written] else result, operands, written)


def keep(plans: dict[Any, T], key: object, plan: T) -> T:
    if len(plans) >= _MOST_KEPT:
        plans.clear()
    plans[key] = plan
    return plan


_restored: dict[tuple[object, ...], Call[Spec]] = {}


def _restore(kind: type[Call[Spec]], library: Library, name: str, promote: bool) -> Call[Spec]:
    """A worker that is sent the same op again keeps its plans."""
    key = (library, name, promote)
    return _restored.get(key) or keep(_restored, key, kind(library, library.catalog.specs[name], promote))
