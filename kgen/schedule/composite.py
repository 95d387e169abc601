"""Programs that are put together from graphs, as fusion makes them, and not read from a spec's text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from kgen import tuning
from kgen.ir.dtypes import BOOL, INT64, DType
from kgen.ir.scalar import Function, Graph, Node, walk
from kgen.spec.programs import FoldProgram, MapProgram, State, Verdict


class Member(NamedTuple):
    """A spec's fold, as one of those that a kernel runs together."""

    program: FoldProgram
    fields: Mapping[str, str]  # the kernel's name for each field of its state
    elements: Mapping[str, Node]  # what it reads, by field
    outputs: Mapping[str, Node]  # the nodes that stand for its results
    raw: bool  # those are the state's fields, and not what the spec writes


class MapOfGraph(MapProgram):
    """`numbers` names inputs that have one element in any call, and so can stay in registers."""

    def __init__(
        self, inputs: Mapping[str, DType], function: Function, numbers: Sequence[str] = (), is_stencil: bool = False
    ) -> None:
        self.inputs, self.function, self.outputs = dict(inputs), function, function.dtypes
        self.numbers, self.is_stencil = numbers, is_stencil

    @property
    def needs_rounded(self) -> set[str]:
        return set()


class FoldOfGraphs(FoldProgram):
    """The members' states side by side. `results` are expressions of their outputs."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, DType], members: Sequence[Member], results: Mapping[str, Node]
    ) -> None:
        self.graph, self.inputs, self._members, self._results = graph, dict(inputs), members, results
        self.spec, self.index = members[0].program.spec, graph.input("index", INT64)
        verdicts = [member.program.verdict for member in members]
        self.verdict = Verdict(any(each.sequential for each in verdicts), all(each.commutative for each in verdicts))
        self.read = Function({m.fields[key]: node for m in members for key, node in m.elements.items()}, {})
        self.state, self.outputs = self.read.dtypes, Function(results, {}).dtypes

    def __reduce__(self) -> Any:
        """The graph goes first. It has each node after its arguments, so pickle need not recurse."""
        return FoldOfGraphs, (self.graph, self.inputs, self._members, self._results)

    def init(self, state: State) -> Function:
        return self._side_by_side("init", state)

    def apply(self, state: State) -> Function:
        return self._side_by_side("apply", state)

    def write(self, state: State) -> Function:
        graph, replacements = self.graph, dict[Node, Node]()
        for member in self._members:
            leaves = self._sides(member, state)
            if member.raw:
                values = {key: leaves[f"a.{key}"] for key in member.fields}
            else:
                write = member.program.write(_own_state(member, state))
                values = dict(graph.adopted(write, leaves, rounds_results=False).results)
            replacements |= {node: graph.cast(values[key], node.dtype) for key, node in member.outputs.items()}
        return graph.replaced(self._results, replacements)

    @property
    def carried_state(self) -> State:
        return {m.fields[key]: kind.working for m in self._members for key, kind in m.program.carried_state.items()}

    @property
    def carries(self) -> bool:
        return any(member.program.carries for member in self._members)

    def _side_by_side(self, key: str, state: State) -> Function:
        results: dict[str, Node] = {}
        for member in self._members:
            function = getattr(member.program, key)(_own_state(member, state))
            adopted = self.graph.adopted(function, self._sides(member, state)).results
            results |= {member.fields[field]: node for field, node in adopted.items()}
        return Function(results, {})

    def _sides(self, member: Member, state: State) -> dict[str, Node]:
        return {
            f"{side}.{key}": self.graph.input(f"{side}.{name}", state[name])
            for side in "ab"
            for key, name in member.fields.items()
        }


class Resumed(FoldProgram):
    """A sequential fold that can go on from any state: an element with `flag` set replaces all that came before it."""

    def __init__(self, program: FoldProgram) -> None:
        self.spec, self.graph, self.verdict, self._program = program.spec, program.graph, program.verdict, program
        self.flag = unused("restarts", program.state)
        self.state = {**program.carried_state, self.flag: BOOL}

    def init(self, state: State) -> Function:
        return Function({**self._program.init(state).results, self.flag: self.graph.const(False)}, {})

    def apply(self, state: State) -> Function:
        graph, b = self.graph, {name: self.graph.input(f"b.{name}", dtype) for name, dtype in state.items()}
        joined = {
            name: graph.where(b[self.flag], b[name], node) for name, node in self._program.apply(state).results.items()
        }
        return Function({**joined, self.flag: graph.const(False)}, {})

    @property
    def carried_state(self) -> State:
        return self.state

    @property
    def carries(self) -> bool:
        return False


class Grouped(FoldProgram):
    """A fold with the inputs of its grouped kernel: its own, with `fills` a number for each result, and the labels."""

    _program: FoldProgram

    def __init__(self, program: FoldProgram, fills: bool) -> None:
        vars(self).update(vars(program), _program=program, verdict=program.verdict, inputs=dict(program.inputs))
        self._fills: dict[str, Node] = {}
        for key, dtype in program.outputs.items() if fills else ():
            self.inputs[name := unused("fill", self.inputs)] = dtype
            self._fills[key] = self.graph.input(name, dtype)
        self.inputs[unused("labels", self.inputs)] = INT64

    def init(self, state: State) -> Function:
        return self._program.init(state)

    def apply(self, state: State) -> Function:
        return self._program.apply(state)

    def write(self, state: State) -> Function:
        graph, (results, names) = self.graph, self._program.write(state)
        is_empty = graph.call("==", graph.uniform("count", INT64), graph.const(0))
        return Function({**results, **{k: graph.where(is_empty, x, results[k]) for k, x in self._fills.items()}}, names)

    @property
    def carried_state(self) -> State:
        return self._program.carried_state

    @property
    def carries(self) -> bool:
        return self._program.carries


def _own_state(member: Member, state: State) -> State:
    """A member's part of a kernel's state, with its storage floats typed as its spec has them."""
    own = member.program.state
    return {key: own[key] if own[key].working == state[name] else state[name] for key, name in member.fields.items()}


class Pass(NamedTuple):
    title: str
    fold: FoldOfGraphs  # what it writes becomes known
    kept: Mapping[str, Node]  # what it computes for each element and a later stage needs


class Stages(NamedTuple):
    """A row kernel's functions. They read what is known of the row as the inputs `k.<name>`."""

    known: Mapping[str, DType]
    begin: Function  # what is known from the inputs alone
    passes: list[Pass]
    write: Function  # the outputs that have an element for each of the row's
    finish: Function  # and those that have one for the row


class RowProgram:
    """Folds whose elements depend on the results of earlier ones, over the same row.

    `per_row` has the numbers of the operands, the inputs first, that have one element for each row.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, DType],
        passes: Sequence[Sequence[Member]],
        results: Mapping[str, Node],
        per_row: frozenset[int],
    ) -> None:
        self.inputs, self.outputs, self.per_row = dict(inputs), Function(results, {}).dtypes, per_row
        self._graph, self._passes = graph, passes
        self._per_row = {name: k in per_row for k, name in enumerate([*inputs, *results])}
        self._along = {name: node for name, node in results.items() if not self._per_row[name]}
        self._across = {name: node for name, node in results.items() if self._per_row[name]}
        self._roots = [[node for member in each for node in member.elements.values()] for each in passes]
        self._roots.append(list(self._along.values()))

    def stages(self, most_kept: int) -> Stages:
        graph, (levels, varying) = self._graph, self._classify()
        known = self._worth_knowing(levels, varying)
        replacements = {node: graph.input(f"k.{name}", node.dtype) for node, name in known.items()}
        kept = self._worth_keeping(varying, replacements, most_kept)

        def learnt(level: int) -> Mapping[str, Node]:
            earlier = {node: leaf for node, leaf in replacements.items() if levels[node] < level}
            return graph.replaced({known[node]: node for node in known if levels[node] == level}, earlier).results

        passes, available = [], dict(replacements)
        for level, members in enumerate(self._passes):
            own = {f"kept{k}": node for k, (node, first) in enumerate(kept.items()) if first == level}
            reading = [m._replace(elements=graph.replaced(m.elements, available).results) for m in members]
            title = ", ".join(member.program.spec.name for member in members)
            fold = FoldOfGraphs(graph, self.inputs, reading, learnt(level + 1))
            passes.append(Pass(title, fold, graph.replaced(own, available).results))
            available |= {node: graph.input(name, node.dtype) for name, node in own.items()}
        return Stages(
            {name: node.dtype for node, name in known.items()},
            Function(learnt(0), {}),
            passes,
            graph.replaced(self._along, available),
            graph.replaced(self._across, replacements),
        )

    def _classify(self) -> tuple[dict[Node, int], set[Node]]:
        """How many passes each node waits for, and which nodes differ along a row."""
        levels = {
            node: level + 1 for level, each in enumerate(self._passes) for m in each for node in m.outputs.values()
        }
        varying: set[Node] = set()
        for node in walk([*(root for roots in self._roots for root in roots), *self._across.values()]):
            is_element = node.op == "input" and not self._per_row.get(node.value)
            if node not in levels and (is_element or node.op == "uniform" or varying.intersection(node.args)):
                varying.add(node)
            levels.setdefault(node, max((levels[arg] for arg in node.args), default=0))
        return levels, varying

    def _worth_knowing(self, levels: Mapping[Node, int], varying: set[Node]) -> dict[Node, str]:
        """A name for each value of a row that its elements, its results or a later pass's values need."""
        roots = [root for roots in self._roots for root in roots] + list(self._across.values())
        roots = [root.args[0] if root.dtype.is_storage and root.args else root for root in roots]
        wanted = dict.fromkeys([*roots, *(arg for node in walk(roots) if node in varying for arg in node.args)])
        for node in walk([node for node in wanted if node not in varying]):
            wanted |= dict.fromkeys(arg for arg in node.args if levels[arg] < levels[node])
        known: dict[Node, str] = {}
        for node in sorted(
            (node for node in wanted if not node.is_const and node not in varying), key=levels.__getitem__
        ):
            leaf = node.args[0] if node.op == "cast" else node
            known[node] = unused(leaf.value if leaf.op == "input" else "value", known.values())
        return known

    def _worth_keeping(self, varying: set[Node], known: Mapping[Node, Node], most: int) -> dict[Node, int]:
        """The costly values that a later stage shares with a pass, each with the first that computes it."""
        first: dict[Node, int] = {}
        kept: dict[Node, int] = {}
        for level, roots in enumerate(self._roots):
            for node in walk(roots, first):
                is_shared = node in first and node in varying and not node.dtype.is_storage
                if (
                    is_shared
                    and len(kept) < most
                    and self._graph.replaced({"": node}, known).cost >= tuning.WORTH_KEEPING
                ):
                    kept[node] = first[node]
            first = dict.fromkeys(walk(roots), level) | first
        return kept


def unused(name: str, taken: Iterable[str], joint: str = "") -> str:
    """`name`, with a number on it if it is taken."""
    names = set(taken)
    return next(each for number in count(1) if (each := f"{name}{joint}{number}" if number > 1 else name) not in names)
