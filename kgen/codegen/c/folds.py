"""The decisions behind a reduce or scan kernel, as plain values for its templates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kgen import tuning
from kgen.codegen import names
from kgen.codegen.c import definitions
from kgen.codegen.c.lanes import Lane, Operand, convert, lane_of, signed
from kgen.codegen.c.printer import Body, print_function
from kgen.ir.dtypes import INT32, INT64
from kgen.ir.scalar import Function, Node
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Reduce, Scan, Shape
from kgen.spec.positions import assume_in_order, position_fields
from kgen.spec.programs import FoldProgram, State


class Field(NamedTuple):
    key: str  # in the spec
    name: str  # in C
    lane: Lane
    carried: Lane

    @property
    def widened(self) -> str:
        return convert(f"a.{self.name}", self.lane, self.carried)

    @property
    def narrowed(self) -> str:
        return convert(f"a.{self.name}", self.carried, self.lane)


def describe(
    kernel: Kernel, program: FoldProgram, least_widest: int = 1, instead: Mapping[Node, str] | None = None
) -> dict[str, Any]:
    """Of a fold, or of a row kernel's pass."""
    commutative, sequential, graph = program.commutative, program.sequential, program.graph
    is_reduce, is_scan = isinstance(kernel.spec, Reduce), isinstance(kernel.spec, Scan)
    compensated = is_scan and program.is_float_sum
    in_blocks = program.carries and not (is_scan or sequential)
    state, carried = dict(program.state), dict(program.carried_state)
    if not in_blocks:  # each step is then in the carried dtypes, unless sums keep their own rounding errors
        state = carried = state if compensated else carried
    positions, read = position_fields(program) if is_reduce else [], program.read_as(state)
    short = dict.fromkeys(_narrowable(program, positions) if not kernel.long else [], INT32)
    read = Function({**read.results, **dict.fromkeys(short, graph.input("index", INT32))}, read.names)
    state, carried = {**state, **short}, {**carried, **short}
    fields = [Field(key, names.local(key), lane_of(state[key]), lane_of(carried[key])) for key in state]

    apply = program.apply(state)
    write = program.write(carried if is_reduce else state)
    if not (is_scan or sequential):
        write = _from_init(program, write, carried if is_reduce else state)
    append = assume_in_order(graph, apply, positions) if positions and commutative else apply
    choice = _choice(append) if positions and commutative else None
    bodies = {
        "init": print_function(program.init(state)),
        "read": print_function(read),
        "apply": print_function(apply, instead=instead),
        "append": print_function(append, instead=instead),
        "beats": print_function(choice or append, any_mask=True),
        "apply_wide": print_function(program.apply(carried)),
        "write": print_function(write, stored=True),
    }
    outer = [bodies["apply_wide"], bodies["write"]] if is_reduce else [bodies["apply_wide"]]
    loaded = [lane_of(dtype).size for dtype in program.inputs.values()]
    widest = max(
        least_widest, *loaded, *(_widest(body, any(body is other for other in outer)) for body in bodies.values())
    )
    widens = any(field.lane != field.carried for field in fields)
    reads_index = read.uses("index") or write.uses("index")
    appends = bodies["append"] != bodies["apply"]
    return {
        **bodies,
        "append": appends and bodies["append"],
        "beats": choice and bodies["beats"],
        "apply_wide": widens and bodies["apply_wide"],
        "headers": sorted({header for body in bodies.values() for header in body.headers}),
        "widest": widest,
        "fields": fields,
        "sums": [field for field in fields if compensated and field.key in program.float_sums],
        "index": lane_of(INT32 if short else INT64) if reads_index else signed(widest),
        "cost": read.cost + append.cost + (0 if is_reduce else write.cost + 8 * apply.cost),
        "traits": {
            "SCANS": is_scan,
            "EXCLUDES": kernel.exclusive,
            "REVERSES": kernel.reverse,
            "COMMUTES": commutative,
            "IS_SEQUENTIAL": sequential,
            "READS_INDEX": reads_index,
            "SHORTENS_POSITIONS": short,
            "APPENDS": appends,
            "CHOOSES": choice,
            "FOLDS_IN_BLOCKS": in_blocks,
            "WIDENS": widens,
            "HALVES": any(body.widest > widest for body in outer),
            "COMPENSATES": compensated,
        },
    }


def describe_kernel(
    kernel: Kernel, program: FoldProgram, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> dict[str, Any]:
    values = describe(kernel, program)
    traits = values["traits"] | {"IS_COSTLY": values["cost"] >= tuning.COSTLY}
    lines = definitions.of_kernel(kernel, values["cost"], traits, INPUTS=inputs, OUTPUTS=outputs)
    lines += [listing("FIELDS", values["fields"]), *[listing("FLOAT_SUMS", values["sums"])] * bool(values["sums"])]
    lines += [f"#define FIXED_{axis} {n}" for axis, n in (kernel.shape or Shape())._asdict().items() if n]
    element = ", ".join(f"v{x.lane} {x.name}" for x in inputs)
    ends_in = "wide a" if traits["WIDENS"] else "state a"
    return values | {
        "skeleton": kernel.spec.family,
        "element": element,
        "written_from": f"state a, {element}, v{values['index']} index" if traits["SCANS"] else ends_in,
        "definitions": "\n".join(lines),
    }


def listing(name: str, fields: Sequence[Field]) -> str:
    return definitions.listing(name, (f"{field.name}, {field.lane}" for field in fields))


def _choice(append: Function) -> Function | None:
    """If `append` takes all of one side or all of the other, the condition for taking `b`."""
    conditions = set()
    for name, node in append.results.items():
        if node.op != "where" or [arg.value for arg in node.args[1:]] != [f"b.{name}", f"a.{name}"]:
            return None
        conditions.add(node.args[0])
    return Function({"take": conditions.pop()}, {}) if len(conditions) == 1 else None


def _from_init(program: FoldProgram, write: Function, state: State) -> Function:
    """Adds each float sum to its 0. Some loops start from the first element, which would leave a sum of -0.0."""
    graph, init = program.graph, program.init(state).results
    fields = {name: graph.input(f"a.{name}", state[name]) for name in program.float_sums if init[name].value == 0}
    sums = {field: graph.node("+", (field, init[name]), field.dtype) for name, field in fields.items()}
    named = graph.replaced({given: node for node, given in write.names.items()}, sums).results
    return Function(graph.replaced(write.results, sums).results, {node: given for given, node in named.items()})


def _narrowable(program: FoldProgram, positions: list[str]) -> list[str]:
    """The position fields, unless something else in `read` needs `index` as the int64 that it is."""
    others = {key: node for key, node in program.read.results.items() if key not in positions}
    return [] if Function(others, {}).uses("index") else positions


def _widest(body: Body, runs_rarely: bool) -> int:
    """Outside the inner loop, 8-byte values can go half a vector at a time."""
    return max(body.least_widest, min(body.widest, 4) if runs_rarely else body.widest)
