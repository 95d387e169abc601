"""What the ops of all families share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from kgen.function import Function, backend_of, labeller_of
from kgen.ir.dtypes import DType
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Input, Numbering, Tensor
from kgen.locks import delays_forks
from kgen.runtime import arrays, guards, launch, tensors
from kgen.runtime.library import Library
from kgen.runtime.recorder import Recorder, Value, as_tuple
from kgen.schedule.kernels import Kernel
from kgen.schedule.scheduler import Options, schedule
from kgen.spec import promotion
from kgen.spec.model import Spec

S = TypeVar("S", bound=Spec, covariant=True)


class Op(Function, Generic[S]):
    """Takes the values of an op's parameters, in order. Without `promote`, it keeps its operands' dtype."""

    written = -1  # the parameter that it writes to

    def __init__(self, library: Library, spec: S, promote: bool = True) -> None:
        super().__init__(spec.name, library)
        self.spec, self.promote = spec, promote

    def __reduce__(self) -> Any:
        return _restore, (type(self), self.library, self.spec.name, self.promote)

    def kernel(self, *operands: Any) -> Kernel:
        """Unless a subclass says otherwise, it has the dtype of the first operand."""
        dtype = arrays.dtype_of(arrays.as_array(self.name, operands[0]).dtype)
        if not self.spec.takes(dtype):
            raise promotion.unsupported(self.spec, dtype)
        return Kernel(self.spec, dtype)

    def memory(self, *operands: Any) -> list[Any]:
        """The dtypes of the arrays that a device's kernel would be handed."""
        return [self.kernel(*operands).dtype.numpy] * 2

    @delays_forks
    def call_in_full(self, recorder: Recorder) -> Any:
        operands = [x.now for x in recorder.arguments]
        for operand in _with_items(operands):
            if hasattr(type(operand), "__kgen_call__"):  # it is being traced
                recorder.is_repeatable = False
                return operand.__kgen_call__(self, operands)
        labeller = next(filter(None, map(labeller_of, operands)), None)
        if labeller and (result := labeller(self, operands)) is not NotImplemented:
            recorder.is_repeatable = False
            return result
        if backend := next(filter(None, map(backend_of, operands)), None):
            recorder.is_repeatable = False
            return backend.call(self, operands)
        return self._call(recorder, operands)

    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        """On arrays in memory."""
        raise NotImplementedError

    def _parameters(self, inputs: Sequence[Any], dtypes: Mapping[str, DType]) -> list[Tensor]:
        symbols, named = Symbols(self.name, ()), zip(inputs, dtypes.items(), strict=True)
        return [
            Tensor(symbols, "parameter", (), dtype, symbols.fixed(x.shape), Input(name, k, k))
            for k, (x, (name, dtype)) in enumerate(named)
        ]

    def _run(
        self,
        recorder: Recorder,
        results: Sequence[Tensor],
        inputs: list[Value],
        targets: Sequence[Any],
        any_shape: bool = False,
    ) -> Any:
        """Runs a graph of this op alone. `targets` are the arrays in `out`."""
        numbering, given = Numbering(results), guards.items(recorder, recorder.arguments[-1])
        extents = tuple([results[0].symbols.values[symbol] for symbol in numbering.extents])
        pairs = enumerate(zip(given, targets, strict=True))
        written = {k: guards.array(recorder, x, array, is_written=True, any_shape=any_shape) for k, (x, array) in pairs}
        made = launch.run(
            recorder, schedule(numbering.graph, Options(self.name)), extents, inputs, written, any_shape=any_shape
        )
        return self._returned(recorder, made, given)

    def _returned(self, recorder: Recorder, results: Sequence[Value], written: Sequence[Value]) -> Value:
        """The caller's own objects, or else new arrays of the kind of its operands."""
        for target in written:
            if tensors.is_tensor(target.now):
                recorder.call(tensors.note_written, target)
        as_tensors = any(tensors.is_tensor(x.now) for x in recorder.arguments)
        results = written or [guards.exported(recorder, x, as_tensor=as_tensors, as_scalar=True) for x in results]
        return results[0] if len(results) == 1 else recorder.call(as_tuple, *results)


def _with_items(operands: Iterable[Any], depth: int = 8) -> Iterator[Any]:
    for operand in operands:
        yield operand
        if depth and type(operand) in (tuple, list, dict):
            items = operand.values() if type(operand) is dict else operand
            yield from () if arrays.NUMBERS.issuperset(map(type, items)) else _with_items(items, depth - 1)


@lru_cache(256)
def _restore(kind: type[Op[Spec]], library: Library, name: str, promote: bool) -> Op[Spec]:
    """A worker that is sent the same op again keeps its executables."""
    return kind(library, library.catalog.specs[name], promote)
