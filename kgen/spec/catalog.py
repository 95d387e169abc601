"""A set of specs that may call each other: the built-in ones, or a user's on top of them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from kgen.errors import SpecError
from kgen.ir import dtypes
from kgen.ir.dtypes import DType
from kgen.ir.scalar import Graph, Node
from kgen.spec import loader
from kgen.spec.expression import Scope, check_arity
from kgen.spec.loader import SpecFile
from kgen.spec.model import CASTS, Computation, Elemwise, Expression, Spec

_BUILTIN_FOLDER = os.path.join(os.path.dirname(__file__), "builtin")


class Catalog:
    def __init__(self, files: Iterable[SpecFile]) -> None:
        self.files = tuple(files)
        self.specs: dict[str, Spec] = {}
        lower_case: dict[str, Spec] = {}  # names become file names, which may ignore case
        for spec in (spec for file in self.files for spec in loader.parse(file)):
            twin = lower_case.setdefault(spec.name.lower(), spec)
            if twin is not spec:
                problem = f"the name {spec.name!r} is taken by [{twin.table}] in {twin.file}"
                raise SpecError(problem, spec.file, spec.table)
            self.specs[spec.name] = spec

    def __reduce__(self) -> Any:
        return (builtin, ()) if self is builtin() else (_unpickled, (self.files,))

    def __iter__(self) -> Iterator[Spec]:
        return iter(self.specs.values())

    def scope(self, spec: Computation, graph: Graph, dtype: DType, values: dict[str, Node], depth: int = 0) -> Scope:
        let = {name: partial(entry.__getitem__, dtype) for name, entry in spec.let.items()}
        return Scope(graph, dtype, values, let, _Callees(self, spec.name), depth)


class Callee(NamedTuple):
    catalog: Catalog
    spec: Elemwise
    dtype: DType


class _Callees:
    """The elementwise ops that one spec can call: its catalog's, then the built-in ones."""

    def __init__(self, catalog: Catalog, caller: str) -> None:
        self._catalog, self._caller = catalog, caller

    def names(self) -> Sequence[str]:
        return [spec.name for spec in (*self._catalog, *builtin()) if isinstance(spec, Elemwise)]

    def is_own(self, name: str) -> bool:
        """Whether it is another elementwise op of the caller's catalog."""
        return isinstance(self._catalog.specs.get(name), Elemwise) and name != self._caller

    def inline(self, name: str, caller: Scope, args: Sequence[Node]) -> Node | None:
        catalog = self._catalog if self.is_own(name) else builtin()
        spec = catalog.specs.get(name)
        if not isinstance(spec, Elemwise):
            return None
        check_arity(name, len(spec.args), args)
        if len(spec.expr) > 1:
            raise SpecError(f"{name} has several outputs, so an expression cannot call it")
        common = dtypes.promote(*(arg.dtype for arg in args))
        dtype = spec.resolve(common)
        if dtype is None:
            raise SpecError(f"{name} does not take {common}; cast first, as in {spec.dtypes[0]}(x)")
        values = {arg: caller.graph.cast(node, dtype) for arg, node in zip(spec.args, args, strict=True)}
        scope = catalog.scope(spec, caller.graph, dtype, values, caller.depth + 1)
        try:
            result = scope.result(spec.expr[0][dtype])
        except SpecError as error:
            raise SpecError(error.problem) from None  # the place is the caller's
        if caller.graph.keeps_calls and grad_of(spec) and dtype.is_float:
            return caller.graph.node("call", values.values(), result.dtype, Callee(catalog, spec, dtype))
        return result


def grad_of(spec: Elemwise) -> Mapping[str, Expression]:
    """A copy of a built-in spec, such as a package holds, has that one's."""
    twin = builtin().specs.get(spec.name)
    is_copy = isinstance(twin, Elemwise) and (twin.args, twin.let, twin.expr) == (spec.args, spec.let, spec.expr)
    return spec.grad or (twin.grad if isinstance(twin, Elemwise) and is_copy else {})


@lru_cache(256)
def _unpickled(files: tuple[SpecFile, ...]) -> Catalog:
    return Catalog(files)


@cache
def builtin() -> Catalog:
    names = sorted(name for name in os.listdir(_BUILTIN_FOLDER) if name.endswith(".toml"))
    return Catalog(loader.read(os.path.join(_BUILTIN_FOLDER, name)) for name in names)


@cache
def casts() -> Catalog:
    """An op `as_<dtype>` for each dtype. The runtime converts tiles with them."""
    table = '[elemwise.as_{0}]\ndtypes = ["float", "int", "bool"]\nargs = ["x"]\nexpr = "{0}(x)"\n'
    return Catalog([SpecFile(CASTS, "".join(map(table.format, dtypes.DTYPES)))])
