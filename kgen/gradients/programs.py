"""A program: a whole call as one graph with no effects. Its gradient is a program too, and so can have one itself."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kgen.frontend.tracing import sites
from kgen.frontend.tracing.pending import remember
from kgen.frontend.tracing.tracers import is_tracer
from kgen.gradients import activations, backward, nodes, running, terms
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Graph, Input, Numbering, Tensor, walk
from kgen.schedule.scheduler import Options
from kgen.transforms import demands

_SAVED = ("parameter", "fold", "product", "stored", "opaque", *nodes.WRITES)  # all else is computed again

Places = tuple[int, ...]


class Program:
    """`run` takes arrays of any kind, or tracers, and gives a tuple."""

    def __init__(self, options: Options, graph: Graph, extents: Sequence[int], lines: Sequence[Any]) -> None:
        self.options, self.graph, self.extents, self.lines = options, graph, extents, lines
        self.names = [node.attribute for node in graph.nodes if node.op == "parameter"]
        self._derived: dict[tuple[object, ...], Any] = {}

    @cached_property
    def run(self) -> running.Runner:
        return running.Runner(self)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """Within a trace."""
        trace = next((x._trace for x in inputs if is_tracer(x)), None)
        if trace is None or not trace.is_open:
            return self.run(*(trace.plain(x) if trace else x for x in inputs))  # type: ignore[no-any-return]
        while trace.inner:
            trace = trace.inner
        return trace.inlined(self, inputs) if hasattr(trace, "inlined") else running.run(trace, self, inputs)

    def __kgen_pure__(self) -> None:
        """A survey need not look inside."""

    def tensors(self) -> list[Tensor]:
        """One for each node, with symbols of their own."""
        symbols = Symbols(self.options.name, ())
        extents, made = [symbols.fresh(extent) for extent in self.extents], list[Tensor]()
        for k, (node, line) in enumerate(zip(self.graph.nodes, self.lines, strict=True)):
            given = node._replace(attribute=Input(node.attribute, k, k)) if node.op == "parameter" else node
            made.append(nodes.tensor_of(symbols, given, [made[arg] for arg in node.args], extents))
            made[-1].line = line
        return made

    def gradient(self, wanted: Places, has_result: bool, keeps_outputs: bool) -> "Program":
        """Of its first output, which is one number, by those inputs. Its own outputs may follow."""
        if (key := ("gradient", wanted, has_result, keeps_outputs)) not in self._derived:
            self._derived[key] = self._joint(wanted, (0,) * has_result, True, keeps_outputs)
        return self._derived[key]  # type: ignore[no-any-return]

    def pullback(self, wanted: Places, given: Places) -> "Program":
        """From its inputs and the cotangents of those outputs. It keeps nothing, and computes again what it needs."""
        if (key := ("pullback", wanted, given)) not in self._derived:
            self._derived[key] = self._joint(wanted, given, False, False)
        return self._derived[key]  # type: ignore[no-any-return]

    def _joint(self, wanted: Places, given: Places, seeds_one: bool, keeps_outputs: bool) -> "Program":
        tensors = self.tensors()
        inputs, outputs = tensors[: len(self.names)], [tensors[k] for k in self.graph.outputs]
        seeds = [
            (x, terms.constant(x.symbols, 1, x.dtype.working) if seeds_one else _cotangent(x, len(inputs) + k))
            for k, x in enumerate(map(outputs.__getitem__, given))
        ]
        sources, anchors = [inputs[k] for k in wanted], _anchors(tensors)
        found = zip(sources, backward.gradients(tensors, seeds, sources, anchors), strict=True)
        results = [(g or terms.zeros(x)).cast(x.dtype) for x, g in found] + outputs * keeps_outputs
        inputs += [seed for _, seed in seeds if not seeds_one]
        return program(self._named("grad" if seeds_one else "vjp"), inputs, results, anchors)

    def split(self, wanted: Places, *, copies: bool = False) -> "Split":
        """With `copies`, what is kept shares no memory with the caller's arrays, and no gradient is left out."""
        if (wanted, copies) not in self._derived:
            self._derived[wanted, copies] = Split(self, wanted, copies)
        return self._derived[wanted, copies]  # type: ignore[no-any-return]

    def _named(self, suffix: str) -> Options:
        return self.options._replace(name=f"{self.options.name}_{suffix}", is_backward=True)


class Backward(NamedTuple):
    program: Program | None  # from what is kept, and then the cotangents that are given
    reached: Places  # the inputs that it has a gradient for


class Split:
    """`forward` gives the program's outputs, and then more. `kept` numbers its inputs and outputs, in one row."""

    def __init__(self, whole: Program, wanted: Places, copies: bool) -> None:
        self._options, self._tensors = whole._named("vjp"), whole.tensors()
        inputs, outputs = self._tensors[: len(whole.names)], [self._tensors[k] for k in whole.graph.outputs]
        self.count, self._wanted, self._inputs, self._fills = len(outputs), wanted, inputs, copies
        active = backward.depending(self._tensors, [inputs[k] for k in wanted])
        self._saved = self._needed(*self._pulled([(x, _cotangent(x, 0)) for x in outputs if x in active])[1:])
        self._saved += [x for x in outputs[:1] if copies and not x.dims and x not in self._saved]  # it tells the device
        extra = [x for x in self._saved if copies or x not in (*inputs, *outputs)]
        self._outputs = [*outputs, *extra]
        self.is_active = [x in active for x in self._outputs]
        every = [*inputs, *self._outputs]
        self.kept = [len(every) - 1 - every[::-1].index(x) if copies else every.index(x) for x in self._saved]
        self.forward = program(whole.options, inputs, self._outputs, _anchors(self._tensors))
        self.backward = lru_cache(16)(self._backward)

    def _backward(self, given: Places) -> Backward:
        """For cotangents of those of the forward program's outputs."""
        seeds = [(self._outputs[k], _cotangent(self._outputs[k], len(self._saved) + k)) for k in given]
        reached, found, anchors = self._pulled(seeds)
        if not reached:
            return Backward(None, ())
        if not set(self._needed(found, anchors)) <= set(self._saved):
            raise sites.cannot_trace("this higher gradient needs a value that was not kept", "use kgen.grad for it")
        kept = {x: _parameter(x, _name(x), k) for k, x in enumerate(self._saved)}
        known = kept | {seed: seed for _, seed in seeds}
        for y, same in activations.sharing_sigmoids(walk([*found, *anchors], known.__contains__)).items():
            known[y] = nodes.replaced([same], known)[same]
        new = nodes.replaced([*found, *anchors], known)
        inputs = [*kept.values(), *(seed for _, seed in seeds)]
        return Backward(program(self._options, inputs, [new[x] for x in found], [new[x] for x in anchors]), reached)

    def _pulled(self, seeds: Sequence[tuple[Tensor, Tensor]]) -> tuple[Places, list[Tensor], list[Tensor]]:
        sources, anchors = [self._inputs[k] for k in self._wanted], list[Tensor]()
        found = dict(zip(self._wanted, backward.gradients(self._tensors, seeds, sources, anchors), strict=True))
        found = {k: g or (terms.zeros(self._inputs[k]) if self._fills else None) for k, g in found.items()}
        results = {k: g.cast(self._inputs[k].dtype) for k, g in found.items() if g}
        alive = set(walk(list(results.values())))
        return tuple(results), list(results.values()), [x for x in anchors if x in alive]

    def _needed(self, results: Sequence[Tensor], anchors: Sequence[Tensor]) -> list[Tensor]:
        """Of an array that is written to, only the sections that are read are kept."""
        own = set(self._tensors)

        def is_saved(x: Tensor) -> bool:
            return x in own and (
                x.op in _SAVED or demands.source(x)[0].op in nodes.WRITES or bool(activations.softmax_of(x))
            )

        found = {arg for x in walk([*results, *anchors], is_saved) for arg in x.args} | set(results)
        return [x for x in self._tensors if x in found and is_saved(x)]


def _anchors(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in tensors if x.op in nodes.ANCHORS]


def _name(x: Tensor) -> str:
    return str(
        x.attribute.name if x.op == "parameter" else x.attribute[0].program.spec.name if x.op == "fold" else "kept"
    )


def _cotangent(x: Tensor, order: int) -> Tensor:
    return _parameter(x, "dy", order)


def _parameter(like: Tensor, name: str, order: int) -> Tensor:
    return Tensor(like.symbols, "parameter", (), like.dtype, like.dims, Input(name, order, order))


_programs: dict[tuple[object, ...], Program] = {}
_MOST_PROGRAMS = 256


def program(
    options: Options, inputs: Sequence[Tensor], outputs: Sequence[Tensor], anchors: Sequence[Tensor]
) -> Program:
    """`inputs` are all the parameters, in their order. An equal program is the very same object."""
    roots = [*inputs, *_in_order(outputs, anchors), *outputs]
    numbering = Numbering(roots)
    graph = numbering.graph._replace(outputs=numbering.graph.outputs[len(roots) - len(outputs) :])
    extents = tuple([roots[0].symbols.values[symbol] for symbol in numbering.extents])
    if (key := (options, graph, extents)) not in _programs:
        lines = {number: x.line for x, number in numbering.numbers.items() if x.line}
        remember(
            _programs,
            key,
            Program(options, graph, extents, list(map(lines.get, range(len(graph.nodes))))),
            _MOST_PROGRAMS,
        )
    return _programs[key]


def _in_order(outputs: Sequence[Tensor], anchors: Sequence[Tensor]) -> Iterator[Tensor]:
    """The anchors that count. An array is read before it is written to, so that the write can be in place."""
    alive = dict.fromkeys(walk([*outputs, *(x for x in anchors if x.op == "check")]))
    readers: dict[Tensor, list[Tensor]] = {}
    for x in (x for x in alive if x.op in (*demands.MOVES, "reshape") and x.args[0].op in nodes.WRITES):
        readers.setdefault(x.args[0], []).append(x)
    for x in (x for x in anchors if x in alive):
        yield from readers.get(x.args[0], ()) if x.op in nodes.WRITES else ()
        yield x
