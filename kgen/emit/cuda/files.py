"""The text of the CUDA target's files."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kgen.emit import names
from kgen.emit.cuda.printer import memory_type, print_function
from kgen.emit.environment import render
from kgen.emit.wrapping import wrap
from kgen.plan.kernels import Kernel
from kgen.plan.layouts import pack_length
from kgen.spec.catalog import Catalog
from kgen.spec.dtypes import FLOAT16, DType
from kgen.spec.graph import Function
from kgen.spec.model import Elemwise, Fold, Reduce
from kgen.spec.programs import FoldProgram, MapProgram
from kgen.stamp import stamp


class Operand(NamedTuple):
    name: str
    number: int
    dtype: str  # that the op takes or gives
    working: str  # that it is computed in
    memory: str  # of the array

    def stored(self, value: str) -> str:
        """A result as it goes to memory."""
        for target in dict.fromkeys([self.dtype, self.memory]):
            value = value if target == self.dtype == self.working else f"convert<{target}>({value})"
        return value


class Field(NamedTuple):
    name: str
    working: str
    carried: str


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    spec = kernel.spec
    template = f"cuda/{'map' if isinstance(spec, Elemwise) else spec.family}.cu.j2"
    body = render(template, kernel=kernel, spec=spec, summary=names.summary(kernel), **_describe(catalog, kernel))
    return stamp(f"cuda/{kernel.path}", names.origin(kernel, template), wrap(body))


def _describe(catalog: Catalog, kernel: Kernel) -> dict[str, Any]:
    spec = kernel.spec
    if isinstance(spec, Elemwise):
        program = MapProgram(catalog, spec, kernel.dtype, kernel.stored)
        return _common(kernel, program.inputs, program.outputs, {"compute": program.function})
    if not isinstance(spec, Fold):
        return _common(kernel, {"x": kernel.dtype}, {"out": kernel.dtype}, {})
    fold = FoldProgram(catalog, spec, kernel.dtype, kernel.stored)
    state, carried = fold.state, fold.carried_state
    functions = {
        "init": fold.init(state),
        "read": fold.read,
        "apply": fold.apply(state),
        "combine": fold.apply(carried),
        "write": fold.write(carried if isinstance(spec, Reduce) else state),
    }
    return _common(kernel, fold.inputs, fold.outputs, functions) | {
        "fields": [Field(names.local(key), state[key].working.name, carried[key].working.name) for key in state],
        "alignment": max(4, *(dtype.size for dtype in carried.values())),  # totals move in 32-bit words
    }


def _common(
    kernel: Kernel, inputs: Mapping[str, DType], outputs: Mapping[str, DType], functions: Mapping[str, Function]
) -> dict[str, Any]:
    named = [*((names.local(name), dtype) for name, dtype in inputs.items()), *outputs.items()]
    memory = kernel.memory or [dtype for _, dtype in named]
    operands = [
        Operand(name, k, memory_type(dtype), dtype.working.name, memory_type(memory[k]))
        for k, (name, dtype) in enumerate(named)
    ]
    used = {node.dtype for function in functions.values() for node in function.nodes()}
    return {
        **{key: print_function(function, stored=key in ("compute", "write")) for key, function in functions.items()},
        "operands": operands,
        "inputs": operands[: len(inputs)],
        "outputs": operands[len(inputs) :],
        "pack": pack_length(memory[: len(inputs)] if isinstance(kernel.spec, Reduce) else memory),
        "has_float16": FLOAT16 in {*used, *memory, *inputs.values()},
    }
