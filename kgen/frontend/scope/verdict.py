"""What follows from all that a survey has found: whether the function can be traced, and be replayed."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence

from kgen.frontend.scope import bytecode, libraries
from kgen.frontend.scope.libraries import Role
from kgen.frontend.scope.nodes import Kind, Node, Scope
from kgen.runtime.executable import GuardError
from kgen.runtime.recorder import Recorder, Value

_INTROSPECTIVE = frozenset(["__closure__", "__dict__", "__globals__", "__getattribute__", "f_globals", "f_locals"])
_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def judge(scope: Scope, recorder: Recorder, direct: Sequence[Node]) -> None:
    reads, code = scope.reads, getattr(scope.function.value, "__code__", None)
    if names := reads.attributes & _INTROSPECTIVE:
        scope.refuse(f"it reads {min(names)}")
    if reads.computes_names or "ndarray" in reads.owners:
        scope.refuse("it works out the name of an attribute, or calls a method of np.ndarray by the class")
    if "LOAD_BUILD_CLASS" in reads.opcodes or (code and code.co_flags & _RUNS_LATER):
        scope.refuse("it defines a class, or is a generator")
    if reads.compares_identity and "base" in reads.attributes:
        scope.refuse("it may ask which array is a view's base")
    scope.takes_symbols &= reads.owners.isdisjoint(["int", "float"])

    scope.direct = set(_reached([*direct, *(node for node in scope.nodes if node.kind == Kind.CLASS)]))
    for node in (node for node in scope.nodes if node in scope.direct):
        if node.kind == Kind.LEAF or (node.kind == Kind.LIBRARY and libraries.needs_intercepting(node.value)):
            scope.refuse(f"a method or a class can get at {node.name}, where kgen cannot follow")
        elif node.kind == Kind.LIBRARY and libraries.role_of(node.value) != Role.PURE:
            scope.effect = f"a method can call {node.name}"
        elif node.kind == Kind.LIBRARY and not callable(node.value):  # such as np.mgrid
            scope.takes_symbols = False
        elif node.kind == Kind.FUNCTION and "STORE_GLOBAL" in reads.opcodes:
            scope.refuse("it has both methods and a `global` statement")
    _guard_identities(scope, recorder)


def _reached(pending: list[Node]) -> Iterator[Node]:
    """All that these nodes lead to. A function gets only at the globals that it names."""
    seen, modules, attributes = set[Node](), list[Node](), set[str]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            parts = dict(node.children)
            if node.kind == Kind.FUNCTION:
                reads, namespace = bytecode.reads_of(node.value.__code__), parts.pop("__globals__")
                pending += [child for name, child in namespace.children.items() if name in reads.globals]
                attributes |= reads.attributes
            elif node.kind == Kind.MODULE:
                modules.append(parts.pop("__dict__"))
            pending += parts.values()
        if not pending:
            named = (child for module in modules for name, child in module.children.items() if name in attributes)
            pending = [child for child in named if child not in seen]


def _guard_identities(scope: Scope, recorder: Recorder) -> None:
    """Objects that are distinct now must be so again. Arrays need be only for `is`, since each has its own tracer."""
    kinds = [Kind.LIST, Kind.DICT, Kind.INSTANCE, Kind.FUNCTION, *[Kind.LEAF] * scope.reads.compares_identity]
    nodes = [node for node in scope.nodes if node.kind in kinds and type(node.value) not in (int, float)]
    if len({id(node.value) for node in nodes}) < len(nodes):
        scope.refuse("it uses `is`, and has one array by two names")
    counts = Counter(type(node.value) for node in nodes)
    varying = {type(node.value) for node in nodes if type(node.source) is Value}
    if sources := [node.source for node in nodes if counts[type(node.value)] > 1 and type(node.value) in varying]:
        recorder.guard(_expect_distinct, *sources)


def _expect_distinct(*objects: object) -> None:
    if len(set(map(id, objects))) < len(objects):
        raise GuardError
