"""The text of the CUDA target's files."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from kgen.codegen import names
from kgen.codegen.cuda.printer import memory_type, print_function
from kgen.codegen.environment import render
from kgen.codegen.wrapping import wrap
from kgen.ir.dtypes import DTYPES, FLOAT16
from kgen.ir.scalar import Function
from kgen.schedule.composite import RowProgram
from kgen.schedule.kernels import Kernel, program_for
from kgen.schedule.launches import batch_of
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Fold, Reduce, Row, Scan
from kgen.spec.positions import assume_in_order, position_fields
from kgen.spec.programs import FoldProgram, State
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
    values = _describe(catalog, kernel)
    summary = names.summary(catalog, kernel)
    body = render(names.template(kernel), kernel=kernel, spec=kernel.spec, summary=summary, **values)
    return stamp(f"cuda/{kernel.path}", names.origin(kernel), wrap(body))


def _describe(catalog: Catalog, kernel: Kernel) -> dict[str, Any]:
    spec = kernel.spec
    if not isinstance(spec, Computation):
        return _common(kernel, SimpleNamespace(inputs={"x": kernel.dtype}, outputs={"out": kernel.dtype}), [])
    program = program_for(catalog, kernel)
    if isinstance(spec, Row):
        return _row(kernel, program)
    if kernel.over:
        return _of_elements(kernel, program)
    if isinstance(spec, Fold):
        functions = _fold_functions(program, isinstance(spec, Reduce))
        functions["append"] = _append(program, functions["apply"]) if isinstance(spec, Reduce) else functions["apply"]
        described = _common(kernel, program, functions.values()) | _printed(functions) | _state(program)
        return described | {"commutative": program.commutative, "sequential": program.sequential}
    return _common(kernel, program, [program.function]) | _printed({"compute": program.function})


def _of_elements(kernel: Kernel, fold: FoldProgram) -> dict[str, Any]:
    """For a rolling or a grouped kernel, each of whose steps is in the carried dtypes."""
    state = fold.carried_state
    functions = {key: getattr(fold, key)(state) for key in ("init", "apply", "write")} | {"read": fold.read_as(state)}
    if kernel.over == "rolling":
        constants = {"SEQUENTIAL": fold.sequential, "READS_COUNT": fold.read.uses("count")}
    else:
        constants = {"SCANS": isinstance(kernel.spec, Scan), "EXCLUSIVE": kernel.exclusive}
    described = _common(kernel, fold, functions.values()) | _printed(functions) | _state(fold)
    return described | {"constants": constants | {"REVERSE": kernel.reverse}}


def _fold_functions(fold: FoldProgram, reduces: bool) -> dict[str, Function]:
    state, carried = _held_state(fold), fold.carried_state
    return {
        "init": fold.init(state),
        "read": fold.read_as(state),
        "apply": fold.apply(state),
        "combine": fold.apply(carried),
        "write": fold.write(carried if reduces else state),
    }


def _held_state(fold: FoldProgram) -> State:
    """A sequential fold has no blocks, so each of its steps is in the carried dtypes."""
    return fold.carried_state if fold.sequential else fold.state


def _append(fold: FoldProgram, apply: Function) -> Function:
    positions = position_fields(fold) if fold.commutative else []
    return assume_in_order(fold.graph, apply, positions) if positions else apply


def _state(fold: FoldProgram) -> dict[str, Any]:
    state, carried = _held_state(fold), fold.carried_state
    return {
        "fields": [Field(names.local(key), state[key].working.name, carried[key].working.name) for key in state],
        "alignment": max(4, *(dtype.size for dtype in carried.values())),  # totals move in 32-bit words
    }


def _row(kernel: Kernel, program: RowProgram) -> dict[str, Any]:
    """On a device, computing a value again costs less than keeping it."""
    stages = program.stages(most_kept=0)
    passes = [_fold_functions(each.fold, False) for each in stages.passes]
    own = {"begin": stages.begin, "write": stages.write, "finish": stages.finish}
    values = _common(kernel, program, [function for group in (*passes, own) for function in group.values()])
    along = [x for x in values["operands"] if x.number not in program.per_row]
    return values | {
        **_printed(own),
        "passes": [
            _printed(functions) | _state(each.fold) for functions, each in zip(passes, stages.passes, strict=True)
        ],
        "known": [Field(names.local(name), dtype.name, "") for name, dtype in stages.known.items()],
        "along": along,
        "local": names.local,
    }


def _printed(functions: Mapping[str, Function]) -> dict[str, Any]:
    stored = ("compute", "write", "finish")
    return {key: print_function(function, stored=key in stored) for key, function in functions.items()}


def _common(kernel: Kernel, program: Any, functions: Iterable[Function]) -> dict[str, Any]:
    numbered, count = names.numbered(program), len(program.inputs)
    memory = kernel.memory or [dtype for _, _, dtype in numbered]
    types = {dtype: memory_type(dtype, kernel.is_exact(dtype)) for dtype in DTYPES.values()}
    operands = [Operand(name, k, types[dtype], dtype.working.name, types[memory[k]]) for name, k, dtype in numbered]
    nodes = [node for function in functions for node in function.nodes()]
    used = {DTYPES[node.value] if node.op == "load" else node.dtype for node in nodes}
    return {
        "operands": operands,
        "inputs": operands[:count],
        "outputs": operands[count:],
        **batch_of(kernel.spec, program, memory)._asdict(),
        "has_float16": FLOAT16 in {*used, *memory, *program.inputs.values()} or kernel.is_exact(FLOAT16),
    }
