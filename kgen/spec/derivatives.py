"""Specs as the backward pass reads them: a call of an op that has a `grad` is not yet inlined."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kgen.ir.dtypes import FLOAT32, DType
from kgen.ir.scalar import Function, Graph, Node, walk
from kgen.spec import catalog as catalogs
from kgen.spec.catalog import Callee
from kgen.spec.model import Elemwise
from kgen.spec.programs import FoldProgram, MapProgram, program_of
from kgen.spec.typed import TypedFold


class OfMap(NamedTuple):
    function: Function
    rules: Mapping[str, Node]  # the gradients that the spec gives. They also read the leaves `out.` and `dout.`


class OfFold(NamedTuple):
    read: Function
    apply: Function
    write: Function
    simple: Mapping[str, str]  # the primitive that `apply` is, for each field that has no part in the others
    written: Mapping[str, str]  # the output that is a field as it is


@lru_cache(1024)
def of_map(program: MapProgram) -> OfMap:
    own = MapProgram(program.catalog, program.spec, program.dtype, tuple(program.inputs.values()), keeps_calls=True)
    return OfMap(own.function, own.gradients().results)


@lru_cache(1024)
def of_fold(program: FoldProgram, is_raw: bool) -> OfFold:
    """A raw fold writes its state."""
    own = TypedFold(program.catalog, program.spec, program.dtype, tuple(program.inputs.values()), keeps_calls=True)
    apply, fields = own.apply(own.state), {name: own.graph.input(f"a.{name}", kind) for name, kind in own.state.items()}
    write, simple = Function(fields, {}) if is_raw else own.write(own.state), {}
    for name, node in apply.results.items():
        others = walk(each for other, each in apply.results.items() if other != name)
        is_own = {arg.value for arg in node.args} == {f"a.{name}", f"b.{name}"} and set(node.args).isdisjoint(others)
        if is_own and node.op in ("+", "maximum", "minimum"):
            simple[name] = node.op
    written = {name: key for name, leaf in fields.items() for key, node in write.results.items() if node is leaf}
    return OfFold(own.read, apply, write, simple, written)


def program_called(callee: Callee) -> MapProgram:
    program: MapProgram = program_of(*callee, ())
    return program


def parsed(text: str, leaves: Mapping[str, DType]) -> Function:
    """An expression that may call the built-in ops."""
    graph, specs = Graph(), catalogs.builtin()
    dtype = next((kind for kind in leaves.values() if kind.is_float), FLOAT32)
    values = {name: graph.input(name, kind) for name, kind in leaves.items()}
    return Function(
        {"": specs.scope(Elemwise(name="", dtypes=(), args=(), expr=()), graph, dtype, values).result(text)}, {}
    )
