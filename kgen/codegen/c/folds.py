"""The decisions behind a reduce or scan kernel, as plain values for its templates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kgen.codegen import names
from kgen.codegen.c.lanes import Lane, convert, lane_of, signed
from kgen.codegen.c.printer import Body, print_function
from kgen.ir.dtypes import INT32, INT64
from kgen.ir.scalar import Function, Node
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Reduce, Scan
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
        "combine": print_function(program.apply(carried)),
        "write": print_function(write, stored=True),
    }
    outer = [bodies["combine"], bodies["write"]] if is_reduce else [bodies["combine"]]
    loaded = [lane_of(dtype).size for dtype in program.inputs.values()]
    widest = max(
        least_widest, *loaded, *(_widest(body, any(body is other for other in outer)) for body in bodies.values())
    )
    widens = any(field.lane != field.carried for field in fields)
    index = lane_of(INT32 if short else INT64) if read.uses("index") or write.uses("index") else None
    return {
        **bodies,
        "headers": sorted({header for body in bodies.values() for header in body.headers}),
        "widest": widest,
        "lane": signed(widest),
        "fields": fields,
        "has_append": bodies["append"] != bodies["apply"],
        "then": "append" if bodies["append"] != bodies["apply"] else "apply",
        "commutative": commutative,
        "is_periodic": commutative and not kernel.reverse,
        "may_chain": commutative and not index and not is_scan,
        "sequential": sequential,
        "sums": [field for field in fields if compensated and field.key in program.float_sums],
        "add_squares": program.square_sums and print_function(_adding_squares(program)),
        "chooses": choice is not None,
        "folds_lanes": choice is not None or (in_blocks and not commutative),
        "in_blocks": in_blocks,
        "widens": widens,
        "halves": any(body.widest > widest for body in outer),
        "index": index,
        "short_positions": bool(short),
        "index_along": f", lanes_{index}() + ({index.ctype})(t.index + i)" if index else "",
        "index_across": f", splat_{index}(({index.ctype})(t.index + i))" if index else "",
        "uses_count": read.uses("count"),
        "ordered": not is_reduce or not commutative or read.uses("index"),
        "cost": read.cost + append.cost + (0 if is_reduce else write.cost + 8 * apply.cost),
    }


def _choice(append: Function) -> Function | None:
    """If `append` takes all of one side or all of the other, the condition for taking `b`."""
    conditions = set()
    for name, node in append.results.items():
        if node.op != "where" or [arg.value for arg in node.args[1:]] != [f"b.{name}", f"a.{name}"]:
            return None
        conditions.add(node.args[0])
    return Function({"take": conditions.pop()}, {}) if len(conditions) == 1 else None


def _adding_squares(program: FoldProgram) -> Function:
    """`apply` to `a` and what is read, with a multiply-add for each sum of squares."""
    graph, terms, apply = program.graph, program.read.results, program.apply(program.state).results
    replacements = {graph.input(f"b.{name}", term.dtype): term for name, term in terms.items()}
    for name in program.square_sums:
        so_far = graph.input(f"a.{name}", terms[name].dtype)
        replacements[apply[name]] = graph.node("mad", (*terms[name].args, so_far), so_far.dtype)
    return graph.replaced(apply, replacements)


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
